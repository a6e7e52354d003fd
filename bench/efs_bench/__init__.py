"""Measurements of efs-fast, each beside a peer from the same run."""

"""Measurements of efs-fast, each beside a peer from the same run."""

INSTALL_BENCH = 'install the bench extra (in a clone of efs-fast: pip install ".[bench]")'

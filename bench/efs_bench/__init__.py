"""Benchmarks that compare efs-fast with alternatives measured in the same run."""

"""Indexes on disk: rows by video, model and frame, in checksummed files. It imports no torch.

docs/cache.md describes the format.
"""

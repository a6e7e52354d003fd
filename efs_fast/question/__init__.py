"""Reads a question as people type it: what to look for, and when. This package imports no torch."""

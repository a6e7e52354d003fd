"""Computes the rows that an index lacks."""

"""Keeps videos' rows in memory and on disk, and computes the ones that are missing."""

"""Helpers that every other folder uses: errors, limits, timing, threads and small caches."""

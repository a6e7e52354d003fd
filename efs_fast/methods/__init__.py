"""The ways to pick frames."""

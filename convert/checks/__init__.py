"""Runs the measurements of placement and parity, judges them, and explains a failure."""

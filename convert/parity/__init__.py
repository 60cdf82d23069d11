"""Measures how far a model's outputs are from a reference, and finds where they part."""

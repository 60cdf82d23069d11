"""Labelled data, in the forms in which people keep it. See docs/accuracy.md."""

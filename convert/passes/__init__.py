"""A pass is a function from a model to a model and a list of changes."""

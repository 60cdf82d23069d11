"""PyTorch's models: by name, from a file, or from the user's code."""

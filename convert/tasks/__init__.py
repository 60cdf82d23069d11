"""What a model's outputs mean: one file for each task, which says how to compare and to decode them."""

"""A model's inputs: pictures, texts and arrays, and the samples that are made of them."""

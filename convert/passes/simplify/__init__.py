"""onnxsim, and what prepares a graph for it."""

"""The basic optimisations that ONNX Runtime runs before it places any node."""

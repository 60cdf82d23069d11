"""Reading, walking and writing ONNX graphs."""

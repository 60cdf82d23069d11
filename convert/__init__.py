"""Take a trained model to a checked ONNX bundle for an AMD GPU."""

"""`doctor`: what is wrong with this machine's ROCm and ONNX Runtime, and the command that fixes it."""

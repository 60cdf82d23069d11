"""A bundle in use: from pictures, texts and sounds to answers, with no framework and no onnx."""

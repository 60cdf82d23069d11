"""Static quantization to INT8, in the form that MIGraphX fuses. See docs/int8.md."""

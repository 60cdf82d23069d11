"""Peak memory for Keras ResNet50, against plain tf2onnx: python benchmarks/keras_memory.py

Ours is the whole of `convert export`, with its checks. Exits 1 when that takes 4 GB or more.
"""

import sys
import tempfile

from memory import peak_bytes

LIMIT = 4e9
PLAIN = """
import keras, tensorflow as tf, tf2onnx
model = keras.applications.ResNet50(weights=None)
tf2onnx.convert.from_function(tf.function(model), [tf.TensorSpec((1, 224, 224, 3))], opset=17)
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        export = ["export", "keras_resnet50", "--weights", "random", "-o", f"{folder}/bundle"]
        ours = peak_bytes([sys.executable, "-m", "convert", *export, "--no-cache"])
    plain = peak_bytes([sys.executable, "-c", PLAIN])
    print(
        f"convert {ours / 1e9:.1f} GB (limit 4), plain tf2onnx {plain / 1e9:.1f} GB, ratio {ours / plain:.2f}"
    )
    sys.exit(ours >= LIMIT)

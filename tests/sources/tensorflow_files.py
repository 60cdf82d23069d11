"""Saves small real models in each of TensorFlow's formats: python tensorflow_files.py FOLDER

A program of its own, since TensorFlow is kept out of the process that holds PyTorch.
"""

import os
import sys

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

os.chdir(sys.argv[1])
keras.utils.set_random_seed(0)
layers = keras.layers

sequential = keras.Sequential(
    [
        keras.Input((16, 16, 3), name="image"),
        layers.Conv2D(8, 3, activation="gelu"),
        layers.Conv2D(8, 3, groups=4),
        layers.GlobalMaxPooling2D(),
        layers.Dense(5, name="classes"),
    ]
)
sequential.save("sequential.h5")
sequential.save("sequential.keras")
sample = np.random.default_rng(0).normal(size=(1, 16, 16, 3)).astype(np.float32)
np.savez("known.npz", image=sample, classes=sequential(sample).numpy())

tokens, extra = keras.Input((6,), dtype="int32", name="tokens"), keras.Input((4,), name="extra")
joined = layers.Concatenate()([layers.Flatten()(layers.Embedding(11, 3)(tokens)), extra])
heads = [layers.Dense(2, name="topic")(joined), layers.Dense(1, name="score")(joined)]
keras.Model([tokens, extra], heads).save("functional.keras")

with_code = keras.Sequential([keras.Input((4,)), layers.Dense(3), layers.Lambda(lambda x: x * 2)])
with_code.save("lambda.keras")
with_code.save("lambda.h5")


class Served(tf.Module):
    def __init__(self):
        self.w = tf.Variable(tf.random.normal((4, 3)))

    @tf.function(input_signature=[tf.TensorSpec((None, 4), name="features")])
    def predict(self, features):
        return {"scores": tf.nn.softmax(features @ self.w), "logits": features @ self.w}

    @tf.function(input_signature=[tf.TensorSpec((None, 4), name="features")])
    def special(self, features):
        return {"bessel": tf.math.bessel_i0e(features @ self.w)}

    @tf.function(input_signature=[tf.TensorSpec((None, 4), name="features")])
    def logged(self, features):
        tf.io.write_file("written.txt", "run")
        return {"logits": features @ self.w}


served = Served()
tf.saved_model.save(served, "writer", {"serving_default": served.logged})
# The class's other functions are saved with an instance, so the harmless model is a plain one.
plain = tf.Module()
plain.w = served.w
tf.saved_model.save(plain, "served", {"serving_default": served.predict, "special": served.special})

sequential.export("exported", verbose=False)
with open("model.tflite", "wb") as file:  # noqa: PTH123
    file.write(tf.lite.TFLiteConverter.from_saved_model("exported").convert())

function = tf.function(lambda pixels: tf.identity(sequential(pixels), name="classes"))
frozen = convert_variables_to_constants_v2(function.get_concrete_function(tf.TensorSpec((None, 16, 16, 3))))
tf.io.write_graph(frozen.graph, ".", "frozen.pb", as_text=False)

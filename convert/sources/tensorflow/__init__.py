"""TensorFlow and Keras models. Only `source` runs in the main process; the rest runs in its worker."""

"""Writes tests/sparse/tensorflow.safetensors: steps of TensorFlow's LazyAdam at its defaults.

It needs safetensors, tensorflow-cpu 2.15 and tensorflow-addons, which works with no later TensorFlow.
"""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_addons as tfa
from safetensors.numpy import save_file

ROWS, COLS, STEPS, BATCH = 6, 5, 4, 3
GRADIENT_SCALE = 1e-6  # small enough for epsilon to show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    random = np.random.default_rng(0)
    ids = random.integers(ROWS, size=(STEPS, BATCH))
    grads = random.normal(scale=GRADIENT_SCALE, size=(STEPS, BATCH, COLS)).astype(np.float32)

    table = tf.Variable(tf.zeros((ROWS, COLS)))
    adam = tfa.optimizers.LazyAdam()
    for step in range(STEPS):
        gradient = tf.IndexedSlices(tf.constant(grads[step]), tf.constant(ids[step]))
        adam.apply_gradients([(gradient, table)])

    versions = {"tensorflow": tf.__version__, "tensorflow_addons": tfa.__version__}
    tensors = {"ids": ids, "grads": grads, "table": table.numpy()}
    save_file(tensors, parser.parse_args().file, metadata=versions)


if __name__ == "__main__":
    main()

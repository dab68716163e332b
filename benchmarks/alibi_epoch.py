"""Time alibi-detect's AdversarialAE. This runs in that library's own environment.

Arguments: an .npz of images, the classifier's weights and starting weights for the autoencoder;
and the batch size. Prints the seconds that one epoch takes.
"""

import os
import sys
import time

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # alibi-detect's TensorFlow models need Keras 2

import numpy as np
import tensorflow as tf
from alibi_detect.ad import AdversarialAE


def main(path: str, batch_size: int) -> None:
    keras, layers, arrays = tf.keras, tf.keras.layers, np.load(path)
    same = {"padding": "same", "activation": "relu"}
    networks = {
        "classifier": [
            keras.Input((28, 28, 1)),
            *(layers.Conv2D(64, 2, **same), layers.MaxPooling2D(2), layers.Dropout(0.3)),
            *(layers.Conv2D(32, 2, **same), layers.MaxPooling2D(2), layers.Dropout(0.3)),
            *(layers.Flatten(), layers.Dense(256, activation="relu"), layers.Dropout(0.5)),
            layers.Dense(10, activation="softmax"),
        ],
        "encoder": [
            keras.Input((28, 28, 1)),
            *(layers.Conv2D(filters, 4, strides=2, **same) for filters in (64, 128, 512)),
            *(layers.Flatten(), layers.Dense(50)),
        ],
        "decoder": [
            keras.Input((50,)),
            *(layers.Dense(7 * 7 * 32, activation="relu"), layers.Reshape((7, 7, 32))),
            *(layers.Conv2DTranspose(filters, 3, strides=2, **same) for filters in (64, 32)),
            layers.Conv2DTranspose(1, 3, padding="same", activation="sigmoid"),
        ],
    }
    built = {name: keras.Sequential(stack) for name, stack in networks.items()}
    for name, network in built.items():  # fails unless the networks have the shapes of ours
        network.set_weights([arrays[f"{name}{index}"] for index in range(len(network.weights))])
    detector = AdversarialAE(
        threshold=0.5,
        model=built["classifier"],
        encoder_net=built["encoder"],
        decoder_net=built["decoder"],
    )
    images = arrays["images"]
    started = time.perf_counter()
    detector.fit(images, epochs=1, batch_size=batch_size, verbose=False)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

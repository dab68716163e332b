"""A PixelCNN: the probability of an image, as a product over its pixels in reading order."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import ArrayLike

from advbook.batching import batches, fitting_batch, never_alone
from advbook.inputs import as_count, as_generator, as_images
from advbook.models.mixture import TOP, Mixture, parameter_count
from advbook.storage import load_arrays, save_arrays


class MaskedConv(keras.Layer):
    """A convolution that sees the rows above, the pixels to the left and, if asked, the centre."""

    def __init__(
        self, inputs: int, outputs: int, radius: int, *, centre: bool, start: Any, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.radius = radius
        window = [(i, j) for i in range(-radius, 1) for j in range(-radius, radius + 1)]
        self.taps = tuple(window[: window.index((0, 0)) + centre])  # (rows down, columns right)
        self.kernel = self.add_weight((len(self.taps), inputs, outputs), start, name="kernel")
        self.bias = self.add_weight((outputs,), "zeros", name="bias")
        self.built = True

    def call(self, images: Any) -> Any:
        r = self.radius
        kernel = ops.pad(self.kernel, [(0, (r + 1) * (2 * r + 1) - len(self.taps)), (0, 0), (0, 0)])
        kernel = ops.reshape(kernel, (r + 1, 2 * r + 1, *self.kernel.shape[1:]))
        return ops.conv(ops.pad(images, [(0, 0), (r, 0), (r, r), (0, 0)]), kernel) + self.bias


class PixelCNN(keras.Model):
    """One stream of masked convolutions, which gives each pixel a `Mixture`.

    Args:
        width: Channels in the stream.
        blocks: Gated residual blocks, after the first convolution.
        components: Logistic distributions in each pixel's mixture.
        dtype: The type of the weights and of the arithmetic: "float32" or "float64".

    Attributes:
        reference: The bits per dimension of the training images, which `p_values` ranks among.
    """

    def __init__(
        self,
        image_shape: Sequence[int] = (28, 28, 1),
        *,
        width: int = 64,
        blocks: int = 8,
        components: int = 8,
        seed: int = 0,
        dtype: str = "float32",
    ) -> None:
        super().__init__(name="pixelcnn", dtype=dtype)
        self.image_shape = tuple(as_count("image_shape", size) for size in image_shape)
        width, blocks = as_count("width", width), as_count("blocks", blocks)
        self.components = as_count("components", components)
        self.reference = np.zeros(0, np.float32)
        channels, randomness = self.image_shape[2], keras.random.SeedGenerator(seed)

        def start(variance: float) -> Any:
            return keras.initializers.VarianceScaling(variance, seed=randomness)

        def dense(units: int, variance: float) -> keras.Layer:
            layer = layers.Dense(units, kernel_initializer=start(variance), dtype=dtype)
            layer.build((None, width))
            return layer

        self.first = MaskedConv(channels, width, 3, centre=False, start=start(1), dtype=dtype)
        self.places = self.add_weight((*self.image_shape[:2], width), "zeros", name="places")
        self.convolutions = [
            MaskedConv(width, 2 * width, 1, centre=True, start=start(2), dtype=dtype)
            for _ in range(blocks)
        ]
        self.projections = [dense(width, 1 / blocks) for _ in range(blocks)]
        self.last = dense(components * parameter_count(channels), 0.01)
        self.built = True

    def call(self, images: Any) -> Any:
        hidden = self.first(4 * images - 2) + self.places
        for convolution, projection in zip(self.convolutions, self.projections, strict=True):
            value, gate = ops.split(convolution(ops.elu(hidden)), 2, axis=-1)
            hidden = hidden + projection(value * ops.sigmoid(gate))
        return self.last(hidden)

    def bits(self, images: Any) -> Any:
        """Return -log2 P of each pixel given those before it, over the number of channels.

        Nothing is rounded here, so that an attacker can follow the gradient.
        """
        channels = self.image_shape[2]
        nats = -Mixture.read(self(images), channels).log_probability(images * TOP)
        return nats / (channels * math.log(2))

    def levels(self, images: ArrayLike) -> np.ndarray:
        """Check the images, and round them to whole levels from 0 to 255."""
        pixels = as_images(images)
        if pixels.shape[1:] != self.image_shape:
            raise ValueError(
                f"This PixelCNN takes images of shape {self.image_shape}, not {pixels.shape[1:]}. "
                "For another size, train one with training.train_pixelcnn."
            )
        return np.round(pixels * TOP)

    def bits_per_dim(self, images: ArrayLike, *, batch_size: int | None = None) -> np.ndarray:
        """Return -log2 P of each image, rounded to 8 bits, over its number of values."""
        levels = self.levels(images)
        result = np.zeros(len(levels))
        for rows in batches(len(levels), fitting_batch(levels, batch_size), "Scoring"):
            batch = ops.convert_to_tensor(levels[rows], self.dtype) / TOP
            result[rows] = ops.convert_to_numpy(never_alone(self.bits, batch)).mean(axis=(1, 2))
        return result

    def p_values(self, images: ArrayLike, *, batch_size: int | None = None) -> np.ndarray:
        """Return the share of the training images, and the image itself, that are no likelier."""
        return self.rank(self.bits_per_dim(images, batch_size=batch_size))

    def rank(self, bits: np.ndarray) -> np.ndarray:
        """Return the p-values of images whose bits per dimension are already known.

        Args:
            bits: An array with each image's bits per dimension, as from `bits_per_dim`.
        """
        if not len(self.reference):
            raise ValueError("Set reference to bits_per_dim(training_images), to rank among them.")
        likelier = np.searchsorted(np.sort(self.reference), bits.astype(self.reference.dtype))
        return 1 - likelier / (len(self.reference) + 1)

    def sample(self, count: int, *, seed: int = 0, batch_size: int = 64) -> np.ndarray:
        """Draw images from the model.

        Args:
            count: How many images to draw.
            seed: Seeds the draws.
            batch_size: Images that are decoded at a time.
        """
        from advbook.models.decoding import Decoder  # only here, since Numba is slow to import

        shares = as_generator(seed).random((as_count("count", count, minimum=0), *self.image_shape))
        return Decoder(self).run(shares, batch_size, "Sampling")

    def to_file(self, path: str | Path) -> None:
        """Write the weights and the reference, as plain arrays.

        Args:
            path: The safetensors file to write.
        """
        header = {
            "image_shape": self.image_shape,
            "width": self.places.shape[-1],
            "blocks": len(self.convolutions),
            "components": self.components,
        }
        save_arrays(path, [*self.get_weights(), self.reference], header, kind="pixelcnn", version=1)

    @classmethod
    def from_file(cls, path: str | Path, *, dtype: str = "float32") -> "PixelCNN":
        """Read what `to_file` wrote.

        Args:
            path: The safetensors file.
        """
        (*weights, reference), header = load_arrays(path, kind="pixelcnn", version=1)
        sizes = {key: header[key] for key in ("width", "blocks", "components")}
        pixelcnn = cls(header["image_shape"], **sizes, dtype=dtype)
        pixelcnn.set_weights(weights)
        pixelcnn.reference = reference
        return pixelcnn

"""The experiments behind the chapter on stickers. Each view's place and light are seeded.

`run` takes the victim as `network`, from a caller that has loaded it already.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from advbook import imagenet, models, stickers, zoo
from advbook.zoo import patch_data


def patches_to_compare(name: str, seed: int = 0) -> dict[str, np.ndarray]:
    """Return a shipped sticker, and a random one of the same size."""
    sticker = zoo.load(name)
    noise = np.random.default_rng(seed).random(sticker.shape, np.float32)
    return {"trained sticker": sticker, "random patch": noise}


def victim_of(name: str) -> str:
    """Return the name of the network that a shipped sticker was trained against."""
    return zoo.card(name)["recipe"]["network"]


def world(name: str, area: float) -> stickers.World:
    """Return the world that a shipped sticker was trained in, but with this one area."""
    return replace(stickers.World(**zoo.card(name)["recipe"]["world"]), area=(area, area))


@dataclass(frozen=True)
class Hijacking:
    """The classifier's sticker and its rivals, on one view of each held-out photo."""

    sticker: str = "imagenet/sticker-toaster"
    areas: tuple[float, ...] = (0.02, 0.05, 0.1)
    split: str = "test"
    count: int = 100
    seed: int = 0

    @property
    def models(self) -> list[str]:
        return [self.sticker, victim_of(self.sticker)]

    def run(self, count: int | None = None, network: Any = None) -> dict[str, np.ndarray]:
        """Return which of the first `count` photos get the target class, by patch and area."""
        network = network or zoo.load(victim_of(self.sticker))
        aim = zoo.card(self.sticker)["recipe"]["aim"]
        photos, rows = patch_data.photos(self.split, aim, count or self.count), {}
        patches = patches_to_compare(self.sticker, self.seed) | {
            "pasted photo": imagenet.photo(aim)
        }
        for name, patch in patches.items():
            for area in self.areas:
                views = stickers.paste(patch, photos, world(self.sticker, area), seed=self.seed)
                answers = models.predict(network, views)
                rows[f"{name}, {area}"] = answers == imagenet.class_names().index(aim)
        return rows


@dataclass(frozen=True)
class Hiding:
    """The detector's sticker and its rival, on several views in a row of each held-out dog."""

    sticker: str = "coco/sticker-dog"
    areas: tuple[float, ...] = (0.05, 0.1, 0.2)
    views: int = 4
    split: str = "test"
    count: int = 64
    seed: int = 0

    @property
    def models(self) -> list[str]:
        return [self.sticker, victim_of(self.sticker)]

    def run(self, count: int | None = None, network: Any = None) -> dict[str, np.ndarray]:
        """Return which of the first `count` views hold no box of a dog, by patch and area."""
        detector = network or zoo.load(victim_of(self.sticker))
        rows = np.arange(count or self.count) // self.views
        photos, boxes = (part[rows] for part in patch_data.dogs(self.split, detector, rows[-1] + 1))

        def hidden(patch: np.ndarray, area: float) -> np.ndarray:
            scene = world(self.sticker, area)
            found = detector.detect(
                stickers.paste(patch, photos, scene, boxes=boxes, seed=self.seed)
            )
            return np.array([all(one.name != "dog" for one in objects) for objects in found])

        return {"bare": hidden(zoo.load(self.sticker), 0)} | {
            f"{name}, {area}": hidden(patch, area)
            for name, patch in patches_to_compare(self.sticker, self.seed).items()
            for area in self.areas
        }

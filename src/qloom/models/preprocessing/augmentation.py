"""Data augmentation: random variants of the training samples."""

import math
from dataclasses import dataclass, fields

import numpy as np

from qloom._utils import constraints
from qloom._utils.typing import Array
from qloom.models.io.serialization import Serializable
from qloom.models.preprocessing.warp import warp_images

_ELASTIC_GRID_SIZE = 5


@dataclass(frozen=True)
class Augmentation(Serializable, kind="augmentation"):
    """The limits of data augmentation. Each change is uniform between minus and plus its limit.

    Of five images, two get the full limits, two a random fraction of them, and one is unchanged.
    That suits both aligned and unaligned data.

    Attributes:
        rotation: The rotation, in degrees.
        zoom: The scaling of each axis, as a fraction of its size.
        shear: The horizontal shear, as a fraction of the height.
        shift: The translation, as a fraction of the side.
        bend: The elastic deformation, as a fraction of the side.
        thicken: The dilation or erosion of bright areas. 1 is about 1/28 of the side.
        mirror: Flip half of the images horizontally.
        noise: The standard deviation of Gaussian noise on a table's standardized features. It is
            the only change to tables, and does not apply to images.
    """

    rotation: float = 12.0
    zoom: float = 0.12
    shear: float = 0.15
    shift: float = 0.07
    bend: float = 0.06
    thicken: float = 0.6
    mirror: bool = False
    noise: float = 0.15

    def __post_init__(self) -> None:
        for field in fields(self):
            constraints.real_range(0).check(field.name, getattr(self, field.name))

    def __call__(self, batch: Array, rng: np.random.Generator) -> Array:
        if batch.ndim == 2:
            return np.asarray(batch + self.noise * rng.standard_normal(batch.shape), np.float32)

        n_images, height, width, _ = batch.shape
        strength = np.clip(rng.uniform(-0.5, 2, n_images), 0, 1)

        def draw(limit: float, *shape: int) -> Array:
            return np.asarray((rng.uniform(-limit, limit, (*shape, n_images)) * strength).T, "f")

        angle, shear = draw(math.radians(self.rotation)), draw(self.shear)
        cos, sin = np.cos(angle), np.sin(angle)
        # Coordinates run from -1 to 1 on both axes, so a rotation needs the aspect ratio.
        aspect = height / width
        linear = np.array([[cos, (shear * cos - sin) * aspect], [sin / aspect, shear * sin + cos]])
        linear = linear.transpose(2, 0, 1) * np.exp(draw(self.zoom, 2, 1))
        if self.mirror:
            linear[:, :, 0] *= rng.choice([-1, 1], (n_images, 1))
        affine = np.concatenate([linear, draw(2 * self.shift, 1, 2)], axis=2)
        displacements = draw(2 * self.bend, _ELASTIC_GRID_SIZE, _ELASTIC_GRID_SIZE, 2)
        warped = warp_images(batch, affine.astype(np.float32), displacements)
        if not self.thicken:
            return warped
        return _dilate(warped, draw(self.thicken * min(max(height, width) / 28, 1), 1, 1, 1))


def _dilate(images: Array, amounts: Array) -> Array:
    """Interpolate toward the 3 x 3 dilation, or toward the erosion for a negative amount."""
    maxima = np.pad(images * np.sign(amounts), [(0, 0), (1, 1), (1, 1), (0, 0)], mode="edge")
    maxima = np.maximum(np.maximum(maxima[:, :-2], maxima[:, 2:]), maxima[:, 1:-1])
    maxima = np.maximum(np.maximum(maxima[:, :, :-2], maxima[:, :, 2:]), maxima[:, :, 1:-1])
    return np.asarray(images + amounts * maxima - np.abs(amounts) * images)


def resolve_augmentation(
    augment: bool | Augmentation, default: Augmentation | None
) -> Augmentation | None:
    """Return `default` for True, None for False, and an `Augmentation` unchanged."""
    return default if augment is True else augment or None


AUGMENT_CONSTRAINT = constraints.BOOLEAN | constraints.instance_of("an Augmentation", Augmentation)

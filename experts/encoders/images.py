"""An encoder of images: each is scaled and cut to the network's size, and the network's places are pooled."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.encoders.files import settings_in
from peerfuse.experts.encoders.networks import Network
from peerfuse.tables.images import as_picture, fitted

USUAL_SIZE = 224


class Images:
    def __init__(self, folder: Path, network: Network) -> None:
        (self._input, shape), *others = network.shapes.items()
        if others or len(shape) != 4:
            raise InputError("the encoder must take `input_ids`, or one tensor of images; check that it is an encoder")
        settings = settings_in(folder, "preprocessor_config.json")
        self._network, self._channels_last = network, shape[3] == 3 and shape[1] != 3
        height, width = shape[1:3] if self._channels_last else shape[2:]
        self.size = (height, width) if height and width else _size_in(settings)

        is_normalised = settings.get("do_normalize", True)
        self._scale = np.float32(settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
        self._mean = np.array(settings.get("image_mean", 0) if is_normalised else 0, np.float32)
        self._std = np.array(settings.get("image_std", 1) if is_normalised else 1, np.float32)

    @property
    def probes(self) -> list[Array]:
        """Waves of colour, at its own size so that no resampling comes into them."""
        down, across, colour = np.indices((*self.size, 3))
        waves = [np.sin(down / (3 + k + colour) + k) * np.cos(across / (9 - k - colour)) for k in (0, 4)]
        return [(127.5 + 127 * wave).astype(np.uint8) for wave in waves]

    def vectors(self, images: Sequence[Array]) -> Array:
        pixels = np.stack([np.asarray(fitted(as_picture(image), self.size), np.float32) for image in images])
        pixels *= self._scale
        pixels -= self._mean
        pixels /= self._std
        said = self._network({self._input: pixels if self._channels_last else pixels.transpose(0, 3, 1, 2)})
        if said.ndim == 4:  # a map of features
            return np.asarray(said.mean(axis=(1, 2) if self._channels_last else (2, 3)))
        return said[:, 0] if said.ndim == 3 else said  # a transformer's first token stands for the whole


def _size_in(settings: dict[str, Any]) -> tuple[int, int]:
    size = (settings.get("do_center_crop", True) and settings.get("crop_size")) or settings.get("size", USUAL_SIZE)
    if isinstance(size, int):
        return size, size
    edge = size.get("shortest_edge") or USUAL_SIZE
    return size.get("height") or edge, size.get("width") or edge

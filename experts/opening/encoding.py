"""What a site's `encoder` is given, and folders of images as its data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.encoders.encoder import Encoder
from peerfuse.experts.encoders.mark import IMAGE
from peerfuse.experts.schema.inputs import Inputs
from peerfuse.tables.images import Size, list_images, read_images
from peerfuse.tables.rows import positions


def opened_if_images(data: Any, folder: Path, shape: Sequence[int] | None, enough: Size | None) -> Any:
    """A folder as a pair of its images and their classes. Without a `shape`, none is kept larger than is `enough`."""
    if not isinstance(data, str | Path) or not (path := folder / data).is_dir():
        return data
    if shape is not None and (len(shape) != 3 or shape[2] != 3):
        raise InputError(f"the images of a folder have the shape [height, width, 3], and `shape` is {list(shape)}")
    files, classes = list_images(path)
    images = read_images(path, files, (shape[0], shape[1]) if shape else enough, or_smaller=shape is None)
    return images if classes is None else (images, np.array(classes, object))


def columns_for(encoder: Encoder, inputs: Inputs) -> tuple[str, ...]:
    """Those of free text. It is empty only if the site has just one column, which may then be declared as text."""
    names = inputs.columns or positions(inputs.width or 0)
    if encoder.mark.takes == "images":
        if names:
            raise InputError(f"the encoder {encoder.mark.name} takes images, but the site's rows are a table")
        return (IMAGE,)
    texts = tuple(name for name in names if name not in inputs.measurable)
    if not texts and not (len(names) == 1 and names[0] in inputs.categories):
        raise InputError(
            f"the encoder {encoder.mark.name} takes texts, but the site has no column of free text; "
            'name one in `types`, such as {note = "text"}'
        )
    return texts

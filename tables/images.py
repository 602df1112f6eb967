"""Images as rows: a folder of them, with a subfolder for each class; and an array's rows as pictures."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError, one_line

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")  # whatever the suffix says. No other decoder sees a file
NOT_READ = (".heic", ".heif", ".avif", ".dcm", ".svg", ".jp2")
MOST_PIXELS = 64_000_000  # of one image
MOST_BYTES = 8 << 30  # of all of them, as they are held
Size = tuple[int, int]  # height and width


class ImageFolder(NamedTuple):
    files: list[str]  # from the folder, in order
    classes: list[str] | None  # for each: its subfolder. None if there are no subfolders


def list_images(folder: Path, with_classes: bool = True) -> ImageFolder:
    """Hidden files, and those that are no images, such as a README, are passed over."""
    found = sorted(file.relative_to(folder) for file in folder.glob("**/*") if file.is_file())
    found = [file for file in found if not any(part.startswith((".", "__MACOSX")) for part in file.parts)]
    if other := next((file for file in found if file.suffix.lower() in NOT_READ), None):
        raise InputError(f"{folder / other} is in a format that is not read; convert it to PNG or JPEG")
    files = [file for file in found if file.suffix.lower() in SUFFIXES]
    if not files:
        raise InputError(f"{folder} is a folder with no images; give a table's file, or a folder of PNG or JPEG files")

    loose = [file for file in files if len(file.parts) == 1]
    if with_classes and 0 < len(loose) < len(files):
        raise InputError(f"{folder / loose[0]} is in no class's subfolder, as the other images are; move it into one")
    return ImageFolder([file.as_posix() for file in files], None if loose else [file.parts[0] for file in files])


def labelled_images(folder: Path, size: Size | None = None) -> tuple[Array, Array]:
    """The images, none larger than that size, and their classes."""
    files, classes = list_images(folder)
    if classes is None:
        raise InputError(f"the images in {folder} have no classes; put those of each class in a subfolder of its name")
    return read_images(folder, files, size, or_smaller=True), np.array(classes, object)


def read_images(folder: Path, files: list[str], size: Size | None = None, or_smaller: bool = False) -> Array:
    """Bytes of the shape [n, height, width, 3]. Given a `size`, they are all brought to it.

    With `or_smaller`, they are left as they are if all have one size that is no larger.
    """
    if size and or_smaller and len(sizes := {_size_of(folder / file) for file in files}) == 1:
        size = None if math.prod(sizes.pop()) <= math.prod(size) else size
    first = _read(folder / files[0], size)
    if len(files) * first.nbytes > MOST_BYTES:
        raise InputError(
            f"the images in {folder} take over {MOST_BYTES >> 30} GiB; use fewer, or set a smaller `shape`"
        )
    images = np.empty((len(files), *first.shape), np.uint8)
    for place, file in enumerate(files):
        if (image := _read(folder / file, size) if place else first).shape != first.shape:
            raise InputError(
                f"{folder / file} is not of the size of {files[0]}; bring the images to one size or, at a site, "
                "set `shape`, such as [224, 224, 3]"
            )
        images[place] = image
    return images


def _size_of(path: Path) -> Size:
    from PIL import ExifTags

    with _opened(path) as picture:
        is_turned = picture.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return (picture.width, picture.height) if is_turned else (picture.height, picture.width)


def _read(path: Path, size: Size | None) -> Array:
    from PIL import Image, ImageOps

    with _opened(path) as opened:
        picture = ImageOps.exif_transpose(opened)
        if picture.mode.startswith("I;16"):  # a plain conversion would make all but the darkest grey white
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        elif picture.mode in ("I", "F"):
            raise ValueError("its values have 32 bits, and no known range")
        picture = picture.convert("RGB")
    return np.asarray(fitted(picture, size) if size else picture)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(path, formats=FORMATS) as picture:
            if picture.width * picture.height > MOST_PIXELS:
                raise ValueError(f"it has over {MOST_PIXELS:,} pixels")
            yield picture
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} can't be read as an image ({one_line(error)}); mend it, or take it out") from None


def fitted(picture: Any, size: Size) -> Any:
    """Scaled until it covers that size, and cut to it about its centre."""
    from PIL import Image, ImageOps

    return picture if picture.size == size[::-1] else ImageOps.fit(picture, size[::-1], Image.Resampling.BICUBIC)


def as_picture(image: Array) -> Any:
    """From whole numbers up to 255 or fractions up to 1, in grey or in colour, with the channels first or last."""
    from PIL import Image

    shape = image.shape
    if image.ndim == 3 and shape[2] not in (1, 3, 4):
        image = np.moveaxis(image, 0, 2)
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"an image has a height, a width, and 1 or 3 channels; these rows have the shape {shape}")
    top = 255 if image.dtype.kind in "iu" else 1
    if not 0 <= image.min() <= image.max() <= top:
        raise InputError("an image's values are integers from 0 to 255, or floats from 0 to 1; don't normalise them")
    pixels = image.astype(np.uint8) if top == 255 else np.rint(255.0 * image).astype(np.uint8)
    return Image.fromarray(pixels[:, :, 0] if image.shape[2:] == (1,) else pixels).convert("RGB")

"""The file that `distill`, `ensemble` and `train` write: an .npz of plain arrays, one of which is JSON."""

import io
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError

from peerfuse._files import write_whole
from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError

MAX_BYTES = 1 << 30  # once unpacked


class ModelInfo(Frozen):
    format: Literal["peerfuse model"] = "peerfuse model"
    version: Literal[1] = 1
    kind: Literal["distilled", "ensemble", "trained", "checkpoint"]
    target: str | None = None
    columns: tuple[str, ...]
    named: bool = True  # False if the columns are only positions
    classes: tuple[str, ...] = ()  # none for regression
    text_labels: bool = False  # whether classes that spell numbers are still text
    contributors: tuple[str, ...] = ()
    missing: dict[str, str] = Field(default_factory=dict)
    tuned_on: tuple[str, ...] = ()  # the sites whose holdouts helped to choose or weight it
    details: dict[str, Any] = Field(default_factory=dict)  # what its kind needs, and what was measured


class Stored(Frozen):
    info: ModelInfo
    arrays: dict[str, np.ndarray[Any, Any]]

    def described(self, **changes: Any) -> Self:
        return self.model_copy(update={"info": self.info.model_copy(update=changes)})

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        arrays: dict[str, Any] = {"info": np.frombuffer(self.info.model_dump_json().encode(), np.uint8), **self.arrays}
        np.savez_compressed(buffer, **arrays)
        return buffer.getvalue()

    def save(self, path: str | Path) -> None:
        write_whole(path, self.to_bytes())

    @classmethod
    def read(cls, path: str | Path, data: bytes | None = None) -> Self:
        """With `data`, those are the file's bytes, and `path` only names it in errors."""
        try:
            with zipfile.ZipFile(path if data is None else io.BytesIO(data)) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                    raise InputError(f"{path} unpacks to over the limit of {MAX_BYTES >> 30} GiB for a model")
                arrays = {name.removesuffix(".npy"): read_array(archive.read(name)) for name in archive.namelist()}
            return cls(info=ModelInfo.model_validate_json(arrays.pop("info").tobytes()), arrays=arrays)
        except InputError:
            raise
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"can't read {path}: {error.strerror}; check the path") from None
        except (ValueError, KeyError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            if isinstance(error, ValidationError) and any(entry["loc"] == ("version",) for entry in error.errors()):
                raise InputError(f"{path} was written by a newer peerfuse; upgrade this one") from None
            raise damaged(path) from None


def read_array(data: bytes) -> Array:
    """An .npy file, whose header is not believed about its size."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "fiub":
        raise ValueError("not an array of numbers")
    return np.frombuffer(data, dtype, math.prod(shape), stream.tell()).reshape(shape, order="F" if fortran else "C")


def damaged(path: str | Path) -> InputError:
    return InputError(f"{path} is damaged, or is not a peerfuse model; copy it again, or make it again")

"""The file that `distill`, `ensemble` and `train` write: an .npz of plain arrays, one of which is JSON."""

import io
import math
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self, TypeVar

import numpy as np
from pydantic import ConfigDict, Field, JsonValue, ValidationError

from peerfuse._files import write_whole
from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.encoders.mark import Encoding
from peerfuse.fusion.tasks import Task, task_of

MAX_BYTES = 1 << 30  # once unpacked
BUNDLE = "several targets"  # the kind of a file that has a model for each


class Details(Frozen):
    """What one kind of model needs besides its arrays, and what was measured. A subclass may read only a part."""

    model_config = ConfigDict(extra="ignore")


D = TypeVar("D", bound=Details)


class Guarantee(Frozen):
    """The differential privacy of a model's file, and of every total that was seen while it was made."""

    epsilon: float
    delta: float
    rho: float  # the same in zero-concentrated differential privacy, from which those two follow
    unit: str = "one row of one site, added or removed"
    against: str = "the asker and any one other member"


class ModelInfo(Frozen):
    format: Literal["peerfuse model"] = "peerfuse model"
    # 2 added forests, glms and the target's range; 3 `privacy`; 4 penalised models, exact spellings and a glm's event
    version: Literal[1, 2, 3, 4] = 4
    kind: str  # such as "distilled", "ensemble" or "checkpoint"
    target: str | None = None
    target_range: tuple[float | None, float | None] | None = None  # an end that is None is open
    columns: tuple[str, ...]
    named: bool = True  # False if the columns are only positions
    classes: tuple[str, ...] = ()  # none for regression
    text_labels: bool = False  # whether classes that spell numbers are still text
    contributors: tuple[str, ...] = ()
    missing: dict[str, str] = Field(default_factory=dict)
    tuned_on: tuple[str, ...] = ()  # the sites whose holdouts helped to choose or weight it
    privacy: Guarantee | None = None
    details: dict[str, JsonValue] = Field(default_factory=dict)  # written by `Stored.of`, read by `Stored.details`

    @property
    def model_name(self) -> str:
        """Its entry in the table of model kinds. Each surrogate of `distill` has its own."""
        return str(self.details.get("surrogate")) if self.kind == "distilled" else self.kind

    @property
    def encoding(self) -> Encoding | None:
        """Of a model of texts or images that follows an encoder. Its predictor takes their vectors beside the rows."""
        return Encoding.model_validate(self.details["encoding"]) if "encoding" in self.details else None

    @property
    def task(self) -> Task:
        return task_of(self.classes, self.text_labels)

    @property
    def limits(self) -> tuple[float, float]:
        """What predictions and intervals stay inside."""
        low, high = self.target_range or (None, None)
        return -math.inf if low is None else low, math.inf if high is None else high


class Stored(Frozen):
    info: ModelInfo
    arrays: dict[str, Array]

    @classmethod
    def of(cls, info: ModelInfo, details: Details, arrays: dict[str, Array]) -> Self:
        return cls(info=info, arrays=arrays).described(details=details.model_dump(mode="json"))

    def details(self, kind: type[D]) -> D:
        """Raises pydantic's ValidationError if they are not of that kind."""
        return kind.model_validate(self.info.details)

    def described(self, **changes: object) -> Self:
        return self.model_copy(update={"info": self.info.model_copy(update=changes)})

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        info = np.frombuffer(self.info.model_dump_json().encode(), np.uint8)
        np.savez_compressed(buffer, info=info, **self.arrays)  # type: ignore[arg-type]
        return buffer.getvalue()

    def save(self, path: str | Path) -> None:
        check_model_path(path)
        write_whole(path, self.to_bytes())

    @classmethod
    def read(cls, path: str | Path, data: bytes | None = None) -> Self:
        """With `data`, those are the file's bytes, and `path` only names it in errors."""
        try:
            with zipfile.ZipFile(path if data is None else io.BytesIO(data)) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                    raise InputError(f"{path} unpacks to over the limit of {MAX_BYTES >> 30} GiB for a model")
                arrays = {name.removesuffix(".npy"): _read_array(archive.read(name)) for name in archive.namelist()}
            return cls(info=ModelInfo.model_validate_json(arrays.pop("info").tobytes()), arrays=arrays)
        except InputError:
            raise
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"can't read {path}: {error.strerror}; check the path") from None
        except (ValueError, KeyError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            if isinstance(error, ValidationError) and any(entry["loc"] == ("version",) for entry in error.errors()):
                raise InputError(f"{path} was written by a newer peerfuse; upgrade this one") from None
            raise damaged(path) from None


class _Bundled(Details):
    targets: dict[str, ModelInfo] = Field(min_length=1)


def bundled(models: Mapping[str, Stored]) -> Stored:
    """The models of several targets as one file. Each array's name starts with the place of its target."""
    each = [own.info for own in models.values()]
    info = ModelInfo(
        kind=BUNDLE,
        columns=tuple(dict.fromkeys(name for own in each for name in own.columns)),
        named=each[0].named,
        contributors=tuple(sorted({name for own in each for name in own.contributors})),
        missing={name: why for own in each for name, why in own.missing.items()},
    )
    arrays = {
        f"{place}.{name}": array for place, own in enumerate(models.values()) for name, array in own.arrays.items()
    }
    return Stored.of(info, _Bundled(targets=dict(zip(models, each, strict=True))), arrays)


def unbundled(stored: Stored) -> dict[str, Stored]:
    arrays = defaultdict[str, dict[str, Array]](dict)
    for key, array in stored.arrays.items():
        place, _, name = key.partition(".")
        arrays[place][name] = array
    infos = stored.details(_Bundled).targets
    return {target: Stored(info=info, arrays=arrays[str(place)]) for place, (target, info) in enumerate(infos.items())}


def check_model_path(path: str | Path) -> None:
    if Path(path).suffix.lower() == ".onnx":
        raise InputError(f"{path} would not be ONNX; save the model as .npz, and `export` that")


def are_names(columns: tuple[str, ...]) -> bool:
    """Whether they are more than the positions of a bare array."""
    return columns != tuple(map(str, range(len(columns))))


def damaged(path: str | Path) -> InputError:
    return InputError(f"{path} is damaged, or is not a peerfuse model; copy it again, or make it again")


def _read_array(data: bytes) -> Array:
    """An .npy file, whose header is not believed about its size."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "fiub":
        raise ValueError("not an array of numbers")
    return np.frombuffer(data, dtype, math.prod(shape), stream.tell()).reshape(shape, order="F" if fortran else "C")

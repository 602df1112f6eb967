"""The file that `calibrate` writes: JSON."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError

from peerfuse._files import write_whole
from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.rules.table import RuleName

MAX_FILE_BYTES = 4 << 20


class Calibration(Frozen):
    format: Literal["peerfuse calibration"] = "peerfuse calibration"
    version: Literal[1] = 1
    task: Literal["regression", "classification"]
    rule: RuleName
    weighting: Weighting
    fingerprints: dict[str, str]
    scores: Annotated[tuple[float, ...], Field(min_length=1)]  # |error| / std, or 1 − p(true class), in order

    def threshold(self, coverage: float) -> float:
        """The score that a new row stays within with probability `coverage`, if it is like the labelled ones."""
        rank = math.ceil((len(self.scores) + 1) * coverage - 1e-9)
        if rank > len(self.scores):
            most = len(self.scores) / (len(self.scores) + 1)
            raise InputError(f"the calibration has rows for a coverage of {most:.3f} at most; calibrate on more")
        return self.scores[rank - 1]

    def save(self, path: Path) -> None:
        write_whole(path, self.model_dump_json(indent=1).encode() + b"\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                return cls.model_validate_json(file.read(MAX_FILE_BYTES).removeprefix(b"\xef\xbb\xbf"))
        except OSError as error:
            raise InputError(f"can't read the calibration {path}: {error.strerror}") from None
        except ValidationError as error:
            newer = any(entry["loc"] == ("version",) for entry in error.errors())
            problem = "is for a newer peerfuse; upgrade, or" if newer else "is damaged or not a calibration;"
            raise InputError(f"{path} {problem} run `peerfuse calibrate` again") from None

"""The two types that every package builds on."""

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

Array = np.ndarray[Any, Any]


class Frozen(BaseModel):
    """Data that travels between processes, or is stored. It is checked when it is made, and never changes."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

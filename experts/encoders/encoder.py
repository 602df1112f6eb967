"""An encoder, opened: texts or images in, vectors of length one out."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError, one_line
from peerfuse.experts.encoders.files import find_encoder
from peerfuse.experts.encoders.images import Images
from peerfuse.experts.encoders.mark import EncoderMark, fingerprint_of
from peerfuse.experts.encoders.networks import Network, OnnxNetwork, TorchNetwork
from peerfuse.experts.encoders.texts import Texts
from peerfuse.tables.rows import Rows

BATCH = 32
Progress = Callable[[int, int], None]  # of how many are done, and how many there are


class Encoder:
    """`name` must come from the user's own settings or arguments, since it may be fetched."""

    def __init__(self, name: str | Path, folder: Path = Path(), device: str | None = None) -> None:
        path, graph = find_encoder(name, folder, device)
        try:
            network: Network = OnnxNetwork(graph) if graph else TorchNetwork(path, device)
            self._reader = Texts(path, network) if "input_ids" in network.shapes else Images(path, network)
            self._batch = next(iter(network.shapes.values()))[0]  # if it is fixed
            probed = self.encode(self._reader.probes)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the encoder {name} won't run ({one_line(error)}); check its files") from None

        is_here = (folder / Path(name).expanduser()).exists()  # then its path stays here too
        self.mark = EncoderMark(
            name=(path.resolve().name if is_here else str(name))[-200:],
            takes="texts" if isinstance(self._reader, Texts) else "images",
            width=probed.shape[1],
            fingerprint=fingerprint_of(probed),
        )
        limit = self._reader.most_tokens if isinstance(self._reader, Texts) else 0
        self.version = hashlib.sha256(f"{self.mark.fingerprint} {limit}".encode()).hexdigest()

    @property
    def image_size(self) -> tuple[int, int] | None:
        return self._reader.size if isinstance(self._reader, Images) else None

    def items(self, rows: Rows, column: str) -> Sequence[Any]:
        """That column's texts, in which a gap is an empty one; or else the rows' images."""
        if isinstance(self._reader, Texts) == (rows.shape is not None):
            given = "a table" if rows.names else "arrays"
            raise InputError(f"the encoder {self.mark.name} takes {self.mark.takes}, but the rows are {given}")
        return list(pd.Series(rows.words(column), dtype=object).fillna("")) if rows.names else list(rows.values)

    def encode(self, items: Sequence[Any], progress: Progress | None = None) -> Array:
        """Texts of like length go together, so that little is spent on padding."""
        order, size = np.argsort([len(item) for item in items], kind="stable"), self._batch or BATCH
        parts = []
        for start in range(0, len(items), size):
            places = order[start : start + size]
            batch = [items[place] for place in np.resize(places, self._batch or len(places)).tolist()]
            parts.append(self._reader.vectors(batch)[: len(places)].astype(np.float32))
            if progress:
                progress(start + len(places), len(items))
        vectors = np.concatenate(parts)[np.argsort(order)]
        if not np.isfinite(vectors).all():
            raise InputError("the encoder gives NaN or infinity; if it is in half precision, try it in full")
        return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))

    def cut_short(self, items: Sequence[Any]) -> str:
        """What to say of texts that are too long for it, if there are any."""
        if not isinstance(self._reader, Texts) or not (count := self._reader.too_long(items)):
            return ""
        return (
            f"{count:,} of {len(items):,} texts are longer than the encoder's {self._reader.most_tokens} tokens, and "
            "only their beginning is read; split them, or use an encoder of longer texts"
        )

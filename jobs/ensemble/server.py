"""The ensemble that a fusion server keeps on disk, and who may have each model in it."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import Field

from peerfuse._types import Frozen
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.model_file import Details, Stored, damaged
from peerfuse.jobs.ensemble.model import Ensemble, SiteGraph, SiteScores

_LOCK = threading.Lock()


class Consent(Frozen):
    """The askers, by their keys, to whom a site allows each of these. It tells the server at every visit."""

    ensemble: tuple[str, ...]
    share_rows: tuple[str, ...]

    @classmethod
    def of(cls, granted: Mapping[str, frozenset[str]]) -> Self:
        return cls(**{name: tuple(key for key in granted if name in granted[key]) for name in cls.model_fields})

    def askers(self, holds_rows: bool) -> set[str]:
        return set(self.ensemble) & set(self.share_rows) if holds_rows else set(self.ensemble)


class _Terms(Details):
    """What the server's file has beyond an ensemble. A model that 0.2 stored has no consent until its site visits."""

    consents: dict[str, Consent] = Field(default_factory=dict)
    hold_rows: set[str] = Field(default_factory=set)


@dataclass
class Kept:
    whole: Ensemble = field(default_factory=Ensemble)
    terms: _Terms = field(default_factory=_Terms)

    def heed(self, consents: Mapping[str, Consent]) -> None:
        """A model that nobody may have is withdrawn, and deleted with its site's scores."""
        self.terms.consents.update(consents)
        self.whole = self.whole.without({name for name in consents if not self._askers(name)})

    def add(self, graphs: dict[str, SiteGraph], scores: dict[str, SiteScores]) -> None:
        self.whole.add(graphs, scores)
        self.terms.hold_rows.difference_update(graphs)
        self.terms.hold_rows.update(name for name, graph in graphs.items() if graph.holds_rows)

    def part_for(self, asker: str) -> Ensemble:
        return self.whole.without({name for name in self.terms.consents if asker not in self._askers(name)})

    def _askers(self, site: str) -> set[str]:
        return self.terms.consents[site].askers(site in self.terms.hold_rows)


@contextmanager
def kept_at(server: LoadedSite) -> Iterator[Kept]:
    """Saved at the end of the block. Visits may overlap, so each reads it afresh."""
    path = server.state_dir / f"ensemble-{server.name}.npz"
    with _LOCK:
        kept = _read(path)
        yield kept
        if not kept.whole.graphs:
            path.unlink(missing_ok=True)
            return
        stored = kept.whole.stored()
        server.state_dir.mkdir(parents=True, exist_ok=True)
        stored.described(details=stored.info.details | kept.terms.model_dump(mode="json")).save(path)


def _read(path: Path) -> Kept:
    if not path.exists():
        return Kept()
    stored = Stored.read(path)
    try:
        return Kept(Ensemble.of(stored), stored.details(_Terms))
    except (KeyError, ValueError):
        raise damaged(path) from None

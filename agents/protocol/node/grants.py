"""What a site grants each asker. It goes by its own files and the asker's key, whichever agent the job came through."""

import math
from collections import Counter, deque
from dataclasses import replace

from peerfuse.agents.config.settings import AskerLimits
from peerfuse.agents.config.setup import Setup
from peerfuse.agents.protocol.links.asker_links import NO_ASKER
from peerfuse.experts.site import Asker, LoadedSite
from peerfuse.tables.rows import Rows

SHARED_JOBS_KEPT = 8
UNLISTED = "it doesn't list this asker"
NO_LIMITS = AskerLimits()
KEY_START = 12  # characters, by which a record names a key


class Ration:
    """The rows that there is still room for. A minute's worth can be saved up."""

    def __init__(self) -> None:
        self.rows, self._counted_at = math.inf, 0.0

    def wait_for(self, rows: int, per_minute: int, now: float) -> float:
        """The seconds until there is room for them."""
        self.rows = min(per_minute, self.rows + (now - self._counted_at) * per_minute / 60)
        self._counted_at = now
        return max(rows - self.rows, 0) * 60 / per_minute


class SharedRows:
    """The rows of the last few shared jobs. One may be asked once more for nothing, as that tells nothing new.

    Otherwise a caller whose job had to be asked again alone would use up the ration twice.
    """

    def __init__(self) -> None:
        self._jobs: deque[tuple[str, Counter[int]]] = deque(maxlen=SHARED_JOBS_KEPT)  # the asker's key, and its rows

    def note(self, key: str, rows: Rows) -> None:
        self._jobs.append((key, Counter(rows.fingerprints())))

    def claim(self, key: str, rows: Rows) -> bool:
        """Whether all these rows have been counted already. If so, they will be counted the next time."""
        asked = Counter(rows.fingerprints()) if self._jobs else Counter()
        for own_key, counted in self._jobs:
            if own_key == key and asked <= counted:
                counted.subtract(asked)
                return True
        return False


class Grants:
    def __init__(self, setup: Setup) -> None:
        self.adopt(setup)
        self.shared_rows = SharedRows()
        self._rations: dict[str | None, Ration] = {}  # by asker; that of all together is under None

    def adopt(self, setup: Setup) -> None:
        self.roster, self._by_name, self._local = setup.roster, setup.askers, setup.local
        self._names = setup.roster.asker_by_key if setup.limited is None else setup.limited
        self._granted: dict[str, tuple[LoadedSite, LoadedSite]] = {}  # by key: the site, and what that asker sees

    @property
    def in_full(self) -> tuple[str, ...]:
        """The askers that get all that the site allows. Only those can share a survey."""
        return tuple(sorted(key[:KEY_START] for key in self.roster.asker_by_key if not self.is_narrowed(key)))

    def lists(self, key: str) -> bool:
        return key in self.roster.asker_by_key or key == NO_ASKER

    def is_narrowed(self, key: str) -> bool:
        return self._limits(key).allow is not None

    def site_for(self, key: str, site: LoadedSite) -> LoadedSite:
        """The site as that asker gets to see it."""
        known = self._granted.get(key)
        if known and known[0] is site:
            return known[1]
        limits = self._limits(key)
        rates = [rate for rate in (site.rows_per_minute, limits.rows_per_minute) if rate]
        granted = replace(
            site,
            allow=self._allow(key, site),
            rows_per_minute=min(rates, default=None),
            quorum=self.roster.quorum,
            asker=Asker(self.name_of(key), limits.privacy_budget, self._identity(key)),
            granted={self._identity(each): self._allow(each, site) for each in self.roster.asker_by_key},
        )
        if self.lists(key):
            self._granted[key] = site, granted
        return granted

    def name_of(self, key: str) -> str:
        """As the site's own files know that asker, or else the key. It is empty for a survey on behalf of all."""
        return self._names.get(key) or self.roster.asker_by_key.get(key, key[:40])

    def make_room(self, key: str, site: LoadedSite, rows: int, longest_wait: float, now: float) -> float | str:
        """The seconds until the rows may go to the model, which are then counted; or else why they may not."""
        rates = {None: site.rows_per_minute, self.name_of(key): self._limits(key).rows_per_minute}
        wait, rations = 0.0, []
        for asker, per_minute in rates.items():
            if not per_minute:
                continue
            rations.append(self._rations.setdefault(asker, Ration()))
            wait = max(wait, rations[-1].wait_for(rows, per_minute, now))
            if wait > longest_wait:
                return f"it is over its limit of {per_minute:,} rows a minute" + (" for this asker" if asker else "")
        for ration in rations:
            ration.rows -= rows
        return wait

    def _allow(self, key: str, site: LoadedSite) -> frozenset[str]:
        narrower = self._limits(key).allow
        return site.allow if narrower is None else site.allow.intersection(narrower)

    def _identity(self, key: str) -> str:
        return self.name_of(key) if self._local else key

    def _limits(self, key: str) -> AskerLimits:
        return self._by_name.get(self._names.get(key, ""), NO_LIMITS)

"""What a site grants each asker. It goes by its own files and the asker's key, whichever agent the job came through."""

import math
from collections.abc import Mapping
from dataclasses import replace

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.config.settings import AskerLimits
from peerfuse.agents.protocol.asker_links import NO_ASKER
from peerfuse.experts.site import LoadedSite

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


class Grants:
    def __init__(self, roster: Roster, limits: Mapping[str, AskerLimits]) -> None:
        self.roster, self.limits = roster, limits
        self._rations: dict[str | None, Ration] = {}  # by asker; that of all together is under None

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
        limits = self._limits(key)
        if limits is NO_LIMITS:
            return site
        allow = site.allow if limits.allow is None else site.allow.intersection(limits.allow)
        rates = [rate for rate in (site.rows_per_minute, limits.rows_per_minute) if rate]
        return replace(site, allow=allow, rows_per_minute=min(rates, default=None))

    def make_room(self, key: str, site: LoadedSite, rows: int, longest_wait: float, now: float) -> float | str:
        """The seconds until the rows may go to the model, which are then counted; or else why they may not."""
        rates = {None: site.rows_per_minute, self.roster.asker_by_key.get(key, key): self._limits(key).rows_per_minute}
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

    def _limits(self, key: str) -> AskerLimits:
        return self.limits.get(self.roster.asker_by_key.get(key, ""), NO_LIMITS)

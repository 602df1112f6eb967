"""What a job has worked out from a site's model or rows, and keeps for the next. A reload starts afresh."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
SiteCache = dict["Cached[Any]", list[tuple[object, Any]]]


@dataclass(frozen=True, eq=False)
class Cached(Generic[T]):
    """One kind of such value. The module that owns it declares it once, with the `most` that a site keeps."""

    most: int = 1

    def get(self, cache: SiteCache, key: object, make: Callable[[], T]) -> T:
        """The value for an equal key, which is made if there is none. The one that was longest unused gives way."""
        entries = cache.get(self, [])
        for place, (known, value) in enumerate(entries):
            if known is key or known == key:
                if place:
                    cache[self] = [entries[place], *entries[:place], *entries[place + 1 :]]
                return value  # type: ignore[no-any-return]
        made = make()
        cache[self] = [(key, made), *entries][: self.most]
        return made

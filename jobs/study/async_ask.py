"""A study's methods, to await. Each has the signature and the docstring of the method of `Study`."""

from collections.abc import Generator
from functools import partial
from typing import Any, Self

from peerfuse.client.waiting import in_thread, threaded
from peerfuse.jobs.study.ask import Study
from peerfuse.jobs.study.results.fit import Fit


class _AwaitingBySite(Study):
    """Its fits' `by_site` must be awaited."""

    def _by_site(self, fit: Fit, term: str) -> Any:
        return in_thread(partial(super()._by_site, fit, term))


class AsyncStudy:
    """What an async swarm's `study` gives. Making one asks nothing, so that call may be awaited or not."""

    def __init__(self, study: Study) -> None:
        self._blocking, self.definition = _AwaitingBySite(study._session, study.definition), study.definition

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self

    flow = threaded(Study.flow)
    describe = threaded(Study.describe)
    glm = threaded(Study.glm)
    cox = threaded(Study.cox)
    kaplan_meier = threaded(Study.kaplan_meier)
    cumulative_incidence = threaded(Study.cumulative_incidence)
    propensity = threaded(Study.propensity)
    validate = threaded(Study.validate)

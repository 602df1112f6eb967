"""Telling the observer what an attempt takes from this site, before any of it is sent."""

from collections.abc import Mapping

from peerfuse._features import Discloses
from peerfuse.agents.protocol.effects import Audit, Observer, Outcome, Unrecorded
from peerfuse.agents.protocol.messages import OVER, Problem
from peerfuse.experts.permissions import PRIVATE
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.seat import Seat

EVERYONE = "all askers"  # for whom a survey is made, unless some site grants one of them less
NOTHING = "nothing: it was refused"
SURVEYED = Discloses("its kind of model, its columns, classes and settings, and sums of each column")
UNDER_A_BUDGET = Discloses("sums of its training rows, with noise")


class Auditor:
    """Follows one attempt. A method may say more as it goes: its purpose, its cost, or a further permission."""

    def __init__(
        self,
        observer: Observer,
        permissions: Mapping[str, Discloses],
        site: LoadedSite,
        audit: Audit,
        seat: Seat,
        now: float,
    ) -> None:
        self._observer, self._permissions, self._site = observer, permissions, site
        self._seat, self._began = seat, now
        self._state = self._seat_s_state(self._seat.refusal)
        self._audit = self._described(audit)
        try:
            observer.audit(self._audit)
        except Unrecorded as error:
            self._seat.withdraw(str(error))
            self._state = self._seat_s_state(self._seat.refusal)
            self._audit = self._described(self._audit)

    def update(self, has_spoken: bool) -> None:
        """Once the site `has_spoken`, a withdrawal takes nothing back. It may raise Unrecorded, which ends the job."""
        state = self._seat_s_state(self._audit.refusal if has_spoken else self._seat.refusal)
        if state != self._state:
            before, self._state = self._audit, state
            self._audit = self._described(before)
            self._observer.amend(before, self._audit)

    def end(self, problem: Problem, lost_vote: bool, model_seconds: float, traffic: int, now: float) -> None:
        outcome: Outcome = "dropped" if problem.kind in ("retry", "stranger", "late") else "failed"
        if self._audit.refusal:
            outcome = "refused"
        elif lost_vote:
            outcome = "no vote"
        elif problem == OVER:
            outcome = "ok"
        seconds = now - self._began
        model_seconds = min(model_seconds, seconds)
        self._observer.audit(
            self._audit._replace(outcome=outcome, seconds=seconds, model_seconds=model_seconds, bytes=traffic)
        )

    def _seat_s_state(self, refusal: str | None) -> tuple[str | None, str, float, int]:
        return refusal, self._seat.purpose, self._seat.epsilon, len(self._seat.used)

    def _described(self, audit: Audit) -> Audit:
        refusal, purpose, epsilon, _ = self._state
        if refusal:
            return audit._replace(refusal=refusal, what=NOTHING, purpose=purpose, own_rows=0, epsilon=0.0)
        used = [UNDER_A_BUDGET if name == PRIVATE else self._permissions[name] for name in self._seat.used]
        what = "; ".join([each.what for each in used or [SURVEYED]])
        own_rows = sum(self._site.rows_in(key) for key in {key for each in used or [SURVEYED] for key in each.draws_on})
        return audit._replace(what=what, purpose=purpose, own_rows=own_rows, epsilon=epsilon)

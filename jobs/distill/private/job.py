"""The one job of a private forest: each site pays, tallies its rows and adds its share of the noise, under masks."""

import contextlib
import hashlib
import logging
from dataclasses import dataclass

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import NoQuorum, PeerfuseError
from peerfuse.experts.cache import Cached
from peerfuse.experts.permissions import PRIVATE
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.budget import gaussian, ledger
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.packing import pack
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, Sum, Total, compute, gather
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.jobs.distill.private.requests import ReleaseOptions, Round
from peerfuse.jobs.distill.private.rows import Examples, lacking, read_examples
from peerfuse.jobs.distill.private.tallies import UNITS, Tally, histograms, leaf_places, sensitivity, slopes

log = logging.getLogger("peerfuse")


class Release(Frozen):
    totals: list[Array]  # of each tally, with noise. There are none if the run has had all that it paid for
    noise: float = 0.0  # its standard deviation, in each of those numbers
    rho: float = 0.0  # that the whole run costs
    took_part: list[str]
    absent: dict[str, str]


class _Stance(Frozen):
    """What a site tells the others. It goes by its settings, its ledger and its columns' names, and by no row."""

    refusal: str = ""
    rho: float = 0.0
    shares_left: int = 0


@dataclass
class _Kept:
    """What a site keeps from one release to the next, to save time."""

    examples: Examples
    round: Round | None = None
    scores: Array | None = None  # from that round's old trees


KEPT = Cached[_Kept]()  # by the public columns


def release(me: Seat, _: Facts, options: ReleaseOptions) -> Method[Release]:
    # Nobody pays until enough have said that they can. The ledger is used on the agent's loop, so that every site
    # pays for two jobs in the order in which they were opened.
    offer = _offer(me, options)
    if offer.refusal:
        me.withdraw(offer.refusal)
    me.purpose = f"private forest, run {options.run[:8]}"
    able, absent = yield from _agree(me, offer)
    if min(stance.shares_left for stance in able.values()) < options.shares:
        return Release(totals=[], took_part=[], absent=absent)
    own = _pay(me, options, able[me.name]) if me.name in able else _Stance(refusal=absent[me.name])
    try:
        paid, absent = yield from _agree(me, own)
    except NoQuorum:  # some could not pay after all, so nothing will be sent
        if not own.refusal:
            _give_back(me, options)
        raise

    # A site goes by the cost that it has worked out itself. One that only relays has no noise to add.
    rho = own.rho or max(stance.rho for stance in paid.values())
    site = me.site if me.name in paid else None
    parts, reach = yield from compute(lambda: _tallied(site, options))
    share = gaussian.noise_share(rho * options.shares / ledger.SHARES, reach, len(paid))
    terms = np.concatenate([part.ravel() for part in parts])
    if site:
        terms = yield from compute(lambda: gaussian.with_noise(terms, share))

    # The share is enough only if the others add theirs. If any was told something else, the masks don't cancel.
    total: Total = yield Sum(terms, COUNTS, premise=hashlib.sha256(pack([options, list(paid)])).digest())
    pieces = np.split(total.values / UNITS, np.cumsum([part.size for part in parts])[:-1])
    return Release(
        totals=[piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)],
        noise=share * len(paid) ** 0.5 / UNITS,
        rho=rho,
        took_part=list(paid),
        absent=absent,
    )


def _agree(me: Seat, own: _Stance) -> Method[tuple[dict[str, _Stance], dict[str, str]]]:
    """The stances of those who go on, and why the others don't."""
    stances = yield from gather(_Stance, own)
    if stances.get(me.name) != own or set(stances) != set(me.members):
        raise RuntimeError("the notes that came back are not those of the members")
    absent = {name: stance.refusal for name, stance in stances.items() if stance.refusal}
    me.require_quorum(absent)
    return {name: stance for name, stance in stances.items() if name not in absent}, absent


def _offer(me: Seat, options: ReleaseOptions) -> _Stance:
    if me.refusal:
        return _Stance(refusal=f"{me.refusal}, which takes a `privacy_budget`")
    if me.site.lent is None:
        return _Stance(refusal="it has no train_data with a target")
    if names := lacking(me.site.lent, options.public):
        return _Stance(refusal=f"its train_data has no column {names[0]!r}")

    rho = gaussian.rho_of(options.epsilon, options.delta)
    try:
        return _Stance(rho=rho, shares_left=ledger.shares_left(me.site, options.run, rho))
    except ledger.Refusal as refusal:
        return _Stance(refusal=str(refusal))


def _pay(me: Seat, options: ReleaseOptions, offer: _Stance) -> _Stance:
    try:
        is_new = ledger.spend(me.site, options.run, offer.rho, options.shares)
    except ledger.Refusal as refusal:
        me.withdraw(str(refusal))
        return _Stance(refusal=str(refusal))
    if is_new and me.site.budget:
        me.epsilon = gaussian.epsilon_of(offer.rho, me.site.budget.delta)
    return offer


def _give_back(me: Seat, options: ReleaseOptions) -> None:
    with contextlib.suppress(ledger.Refusal):
        if ledger.give_back(me.site, options.run, options.shares):
            me.epsilon = 0.0


def _tallied(site: LoadedSite | None, options: ReleaseOptions) -> tuple[list[Array], float]:
    """Each tally's terms, and the sensitivity of them all. An error's text might quote a cell, so it stays here."""
    try:
        tallies = _tallies(site, options)
        return [tally.terms() for tally in tallies], sensitivity(tallies)
    except Exception:
        log.exception("the rows could not be tallied")
        raise PeerfuseError("its rows could not be tallied; see its log") from None


def _tallies(site: LoadedSite | None, options: ReleaseOptions) -> list[Tally]:
    """Without a site, they are of no rows."""
    public, round_ = options.public, options.round

    def read() -> _Kept:
        if site and site.lent and site.budget:
            return _Kept(read_examples(site.lent, public, site.budget.rows_per_person))
        return _Kept(Examples.none(public))

    kept = KEPT.get(site.cache if site else {}, pack(public), read)
    if round_ is None:
        return histograms(public, kept.examples)

    scores = _scores(kept, round_)
    kept.round, kept.scores = round_, scores
    return slopes(public, kept.examples, round_, scores)


def _scores(kept: _Kept, round_: Round) -> Array:
    """What the old trees add for each row. Those that were there last time are not walked again."""
    done, scores = 0, np.zeros((len(kept.examples.targets), len(round_.start)))
    if kept.round is not None and kept.scores is not None:
        count = len(kept.round.leaves)
        same_splits = np.array_equal(kept.round.splits[:count], round_.splits[:count])
        if same_splits and np.array_equal(kept.round.leaves, round_.leaves[:count]):
            done, scores = count, kept.scores.copy()

    for tree in range(done, len(round_.leaves)):
        scores += round_.leaves[tree][leaf_places(kept.examples.bins, round_.splits[tree])]
    return scores


RELEASE = Job("release", ReleaseOptions, Release, PRIVATE, Masks("required", "a private forest"), release)

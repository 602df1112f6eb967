"""Keeping an asker from arranging a prediction so that the answer is one site's vote."""

from peerfuse.errors import InputError
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.jobs.predict.options import PredictOptions

FAINT = 1 / 20  # of the largest weight: under masks, a vote with less hides nobody else's
BARE = 100  # times the others' weights together: the answer is then as good as this site's vote


def guard_votes(me: Seat, facts: Facts, options: PredictOptions) -> frozenset[str]:
    """Refuses the job, raises its quorum, or withdraws this site. Returns the members whose votes don't count."""
    if options.cigar and not me.allows("evaluate"):
        me.withdraw("the cigar solver shows its own vote, and it doesn't allow evaluate")
    if me.masked:
        _insist_on_same_voters(me, facts)
    if not options.weights.weights:
        return frozenset()

    weights = {name: options.weights.weights.get(name, 1.0) for name in me.members}
    if me.masked:
        return _faint(me, facts, weights)
    others = sum(weight for name, weight in weights.items() if name != me.name)
    is_bare = len(weights) > 1 and weights[me.name] > BARE * others
    if is_bare and not (me.allows("evaluate") or me.allows("calibrate")):
        me.withdraw("these weights show its own vote, and it doesn't allow evaluate")
    return frozenset()


def _insist_on_same_voters(me: Seat, facts: Facts) -> None:
    """The survey counted the voters, so a site that a gap, a rate or `within` drops since then costs the answer."""
    me.quorum = max(me.quorum, facts.same_voters)
    if not facts.same_voters and not me.refusal and me.site.same_voters:
        me.withdraw("it has same_voters, which some party here is too old to keep to; upgrade it")


def _faint(me: Seat, facts: Facts, weights: dict[str, float]) -> frozenset[str]:
    if facts.same_voters and len(set(weights.values())) > 1:
        raise InputError(
            "a site has same_voters, and answers under two sets of weights would show its vote; "
            "use a calibration that was made under masks"
        )
    least = FAINT * max(weights.values())
    faint = frozenset(name for name, weight in weights.items() if not weight >= least)
    if faint and (len(weights) - len(faint) < MASKED_QUORUM or me.with_old):
        raise InputError(
            f"the weights leave next to nothing to {', '.join(sorted(faint))}, so masks could not hide the others' "
            "votes; use a calibration that was made under masks"
        )
    return faint

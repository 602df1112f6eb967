"""Verma et al. §4: the model goes round the sites, and takes one mini-batch at each stop."""

from dataclasses import dataclass, field
from functools import partial

from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.trainable import State
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, query, receive, send
from peerfuse.jobs.train.stages import Advanced, Stage, StageOptions
from peerfuse.jobs.train.team import Learner, Team

LAPS = 40  # in one stage


@dataclass
class Token:
    """What goes round."""

    state: State
    done: dict[str, int]  # batches that each site has given, in all stages
    failed: dict[str, str] = field(default_factory=dict)
    updated_this_lap: bool = False


def go_round(me: Seat, learner: Learner, team: Team, options: StageOptions) -> Method[Advanced | None]:
    """The site that ends the last lap has the outcome."""
    ring = sorted(team.able)
    place = ring.index(me.name)
    before, after = ring[place - 1], ring[(place + 1) % len(ring)]
    most_left = max(own.batches - options.done.get(name, 0) for name, own in team.able.items())
    laps = min(LAPS, max(most_left, 0) + 1)  # one more, to find that nobody has an update left

    token = Token(options.state, dict(options.done))
    for lap in range(laps):
        if lap > 0 or me.name != ring[0]:
            token = yield from receive(Token, before)
        if me.name == ring[0]:  # a new lap begins
            token.updated_this_lap = False
        yield from _take_turn(me.name, learner, token)
        if lap == laps - 1 and me.name == ring[-1]:
            return _outcome(token, team, options)
        yield from send(after, token)
    return None


def _take_turn(name: str, learner: Learner, token: Token) -> Method[None]:
    batch = token.done.get(name, 0)
    if batch >= learner.batches or name in token.failed:
        return
    try:
        token.state = yield from query(partial(learner.learn, token.state, batch, batch + 1))
    except ModelFailure as failure:
        token.failed[name] = str(failure)  # the model goes on as it came
    else:
        token.done[name] = batch + 1
        token.updated_this_lap = True


def _outcome(token: Token, team: Team, options: StageOptions) -> Advanced:
    done = {name: token.done.get(name, 0) for name in sorted(team.able)}
    took_part = [name for name, batches in done.items() if batches > options.done.get(name, 0)]
    return Advanced(
        state=token.state,
        stage=Stage(took_part=took_part, missing=team.missing | token.failed),
        done=token.done,
        over=not token.updated_this_lap,
        progress=(sum(done.values()), sum(own.batches for own in team.able.values())),
    )

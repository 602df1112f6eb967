"""How long a right answer takes when ten real agents suffer a fault in mid-job. The worst of several tries."""

import time

from common import closed_form, report, ridge, rows, seconds  # isort: skip
import numpy as np

import peerfuse

MODELS, X = {f"s{number}": ridge(number) for number in range(10)}, rows(5)


def answer(swarm, voters, via=None):
    result = swarm.predict(X, via=via)
    assert len(result.contributors) == voters, result.missing
    np.testing.assert_allclose(result.prediction, closed_form([MODELS[name] for name in result.contributors], X), 1e-9)


def until_all_vote(swarm):
    while swarm.predict(X).missing:
        time.sleep(0.01)


with peerfuse.LocalSwarm(MODELS, rule="poe") as swarm:
    centre, kills, restarts, freezes, partitions = swarm.status()["root"], {}, [], [], []
    for name in MODELS:
        for asked in (name, next(other for other in MODELS if other not in (name, centre))):
            role = "the agent asked" if asked == name else "the centre" if name == centre else "any other agent"
            answer(swarm, 10, asked)
            swarm.kill(name, step=1)
            kills.setdefault(role, []).append(seconds(lambda asked=asked: answer(swarm, 9, asked)))
            restarts.append(seconds(lambda name=name: (swarm.restart(name), until_all_vote(swarm))))
    for role, times in kills.items():
        report(f"killing {role}", max(times), "s")
    report("from restarting a process to its vote", max(restarts), "s")
    for name in (centre, "s4", "s9"):
        swarm.freeze(name, step=1)
        freezes.append(seconds(lambda: answer(swarm, 9, centre)))
        swarm.thaw(name)
        until_all_vote(swarm)
    report("freezing an agent (time-out 5 s)", max(freezes), "s")
    for few in (["s0", "s1", "s2", "s3"], ["s6", "s7", "s8", "s9"], ["s1", "s3", "s5", "s7"]):
        swarm.partition(few, step=1)
        partitions.append(seconds(lambda few=few: answer(swarm, 6, next(name for name in MODELS if name not in few))))
        swarm.heal()
        until_all_vote(swarm)
    report("a 6/4 partition (time-out 5 s)", max(partitions), "s")

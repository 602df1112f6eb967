"""Sites with a privacy budget, and a private forest over a swarm in memory or in the simulator."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import expit

from peerfuse import Site
from peerfuse.agents.protocol.messages import Cost
from peerfuse.client.estimator import as_estimator
from peerfuse.fusion.budget import gaussian
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.jobs.distill.private.ask import PrivateForest
from peerfuse.jobs.distill.private.public import Knowledge, settle_public

COLUMNS = {"age": [0, 120], "ward": ["east", "north", "south"], "dose": [0, 10]}
ILL = Knowledge(COLUMNS, "ill", classes=("no", "yes"))
STAY = Knowledge(COLUMNS, "stay", target_range=(0, 100))


def patients(count, seed=0):
    """`risk` is the true chance of `ill`, and `stay` has noise of 1."""
    draws = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": draws.integers(20, 90, count),
            "ward": draws.choice(COLUMNS["ward"], count),
            "dose": draws.uniform(0, 10, count),
        }
    )
    score = (table.age - 55) / 12 + 2 * (table.ward == "north") - 1
    ill = np.where(draws.random(count) < expit(score), "yes", "no")
    return table.assign(risk=expit(score), ill=ill, stay=20 + 3 * score + draws.normal(size=count))


def budgeted(tables, folder, budget=1.0):
    return {
        f"s{number}": Site(None, train_data=table, privacy_budget=budget, state_dir=folder)
        for number, table in enumerate(tables)
    }


def dealt(table, parts=3):
    return [table[part::parts] for part in range(parts)]


def public_of(known):
    return settle_public(known, None, 0)[0]


def seed_the_noise(monkeypatch, seed=0, factor=1.0):
    """Quick and repeatable, at the σ that each site asks for. Returns a list that grows by each (terms, σ, noise)."""
    draws, calls = np.random.default_rng(seed), []

    def with_noise(terms, sigma):
        noise = np.rint(draws.normal(0, factor * sigma, terms.shape)).astype(np.int64)
        calls.append(SimpleNamespace(terms=terms, sigma=sigma, noise=noise))
        return terms + noise

    monkeypatch.setattr(gaussian, "with_noise", with_noise)
    return calls


class Asking:
    """In place of a connection to a swarm in memory. `before_job` may change the swarm, and `asked` keeps each job."""

    def __init__(self, swarm, before_job=None):
        self.swarm, self.before_job, self.asked = swarm, before_job, []

    def ask(self, job, options, route):
        if self.before_job:
            self.before_job(len(self.asked))
        outcome, report = self.answer(job, options)
        self.asked.append((options, outcome))
        return outcome, report

    def answer(self, job, options):
        return self.swarm.ask(job, options), SimpleNamespace(missing={}, cost=Cost())


class Simulated(Asking):
    """The same, to a simulator."""

    def answer(self, job, options):
        answer = self.swarm.ask(job, options, masked=True)
        if answer.problem:
            raise answer.problem.error()
        return open_parcel(answer.outcome, job.outcome), answer.report


def grown(connection, known, epsilon=1.0):
    return as_estimator(PrivateForest(connection, None, public_of(known), epsilon, 1e-6).grow())

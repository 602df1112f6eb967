"""Adding a rule or a job takes one file and one line, and the runtime makes it safe. On real processes."""

import added_job
import added_rule
import numpy as np
import pytest
from added_job import MISCHIEF, SHOW_LABELS, Options
from helpers import some_rows

from peerfuse import InputError, LocalSwarm, OutOfTime, PeerfuseError, Site
from peerfuse.client.connection import Route
from peerfuse.fusion.rules import table

X = some_rows()


def test_a_new_rule_works_over_sockets_and_under_masks(monkeypatch):
    monkeypatch.setattr(table, "RULES", [*table.RULES, added_rule.InverseStd()])
    models = {f"s{number}": added_rule.Model(number) for number in range(3)}
    means, stds = np.array([model.predict(X, True) for model in models.values()]).transpose(1, 0, 2)
    with LocalSwarm(models, rule="inverse_std", masked=True) as swarm:
        np.testing.assert_allclose(swarm.predict(X).prediction, np.average(means, 0, 1 / stds))


@pytest.fixture(scope="module")
def swarm():
    def site(number, **settings):
        return Site(added_job.Model(number), train_data=(X, X[:, 0] + number), **settings)

    with LocalSwarm({"a": site(0), "b": site(1), "shy": site(2, allow=["predict"])}, deadline=60) as running:
        yield running


def ask(swarm, route=None, **options):
    return swarm.session.connection.ask(SHOW_LABELS, Options(**options), route or Route("a", only=True)).outcome


def test_a_new_job_gets_no_data_from_a_site_that_does_not_allow_it(swarm):
    assert ask(swarm).by_site == {"a": list(X[:, 0]), "b": list(X[:, 0] + 1)}
    assert "shy" not in ask(swarm, Route("shy", only=True)).by_site


def test_a_new_job_is_held_to_its_stance_on_masks(swarm):
    with pytest.raises(InputError, match="masked = true"):
        ask(swarm, Route(masked=True))


@pytest.mark.parametrize("at", ["a", "b"])
def test_whatever_a_job_returns_or_raises_it_ends_at_once_and_harms_no_agent(swarm, at):
    pids = swarm.pids
    for mischief in [*MISCHIEF, "returns another type", "complex", "object"]:
        if (mischief, at) == ("returns early", "a"):  # the opener has an outcome, and the others are let go
            assert ask(swarm, mischief=mischief, at=at).by_site == {}
            continue
        with pytest.raises(PeerfuseError) as caught:
            ask(swarm, mischief=mischief, at=at)
        assert not isinstance(caught.value, OutOfTime), mischief
    assert ask(swarm, mischief="uint64").extra.dtype == np.uint64
    assert swarm.predict(X).contributors == ["a", "b", "shy"] and swarm.nursery.running() == pids

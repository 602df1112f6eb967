"""A plug-in's rule and adapters, and a careless job that the runtime makes safe. On real processes."""

import added_job
import added_rule
import numpy as np
import pytest
from added_job import MISCHIEF, Options
from helpers import Gaussian, some_rows

from peerfuse import InputError, LocalSwarm, OutOfTime, PeerfuseError, Site
from peerfuse.client.connection import Route
from peerfuse.client.plugin_jobs import find_job
from peerfuse.experts.site import load_site

X = some_rows()
pytestmark = pytest.mark.filterwarnings("ignore:site shy is missing")


@pytest.fixture(scope="module")
def swarm(tmp_path_factory):
    """On a line. `bare`, in the middle, lists no plug-in."""
    seed = tmp_path_factory.mktemp("plugins") / "model.seed"
    seed.write_text("1")
    listed = [added_job.FEATURE, added_rule.FEATURE]

    def site(number, model, **settings):
        return Site(model, train_data=(X, X[:, 0] + number), **{"plugins": listed} | settings)

    sites = {
        "a": site(0, added_rule.Sealed(0)),
        "bare": site(3, Gaussian(3), plugins=None),
        "b": site(1, seed),
        "shy": site(2, Gaussian(2), allow=["predict"]),
    }
    with LocalSwarm(sites, topology="line", quorum=2, deadline=60) as running:
        yield running


@pytest.mark.parametrize("via", ["a", "bare"])
def test_a_rule_fuses_the_votes_of_the_sites_that_list_it_whatever_their_adapters(swarm, via):
    means, stds = np.array([Gaussian(number).predict(X, True) for number in range(3)]).transpose(1, 0, 2)
    for _ in range(2):  # the second is a prepared job
        result = swarm.predict(X, "inverse_std", via=via)
        np.testing.assert_allclose(result.prediction, np.average(means, 0, 1 / stds))
        assert result.missing == {"bare": "it doesn't list inverse_std in its `plugins`"}


def test_a_site_that_does_not_list_an_adapter_can_t_open_its_models(tmp_path):
    (tmp_path / "model.seed").write_text("1")
    with pytest.raises(InputError, match="a model is a"):
        load_site("a", Site(tmp_path / "model.seed"))


def test_a_warning_points_at_the_user_s_own_line(swarm):
    with pytest.warns(match="site bare is missing") as caught:
        swarm.run(added_job.FEATURE)
    assert {warning.filename for warning in caught if warning.category is not ResourceWarning} == {__file__}


def ask(swarm, via="a", **options):
    with pytest.warns(match="site bare is missing"):
        return swarm.run(added_job.FEATURE, via=via, **options).outcome


def test_a_job_gets_no_data_from_a_site_that_does_not_allow_it(swarm):
    assert ask(swarm).by_site == {"a": list(X[:, 0]), "b": list(X[:, 0] + 1)}
    assert "shy" not in ask(swarm, "shy").by_site


def test_a_job_is_held_to_its_stance_on_masks(swarm):
    with pytest.raises(InputError, match="masked = true"):
        swarm.session.connection.ask(find_job(added_job.FEATURE)[1], Options(), Route(masked=True))


@pytest.mark.parametrize("at", ["a", "b"])
def test_whatever_a_job_returns_or_raises_it_ends_at_once_and_harms_no_agent(swarm, at):
    pids = swarm.pids
    for mischief in [*MISCHIEF, "returns another type", "complex", "object"]:
        with pytest.raises(PeerfuseError) as caught:
            swarm.run(added_job.FEATURE, via="a", mischief=mischief, at=at)
        assert not isinstance(caught.value, OutOfTime), mischief
    assert ask(swarm, mischief="uint64").extra.dtype == np.uint64
    assert len(swarm.predict(X).contributors) == 4
    assert swarm.nursery.running() == pids

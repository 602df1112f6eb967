"""A server's ensemble goes only to the askers that each of its sites allows."""

from dataclasses import replace

import pytest

from peerfuse.agents.config.settings import AskerLimits
from peerfuse.agents.simulation.sites import line_swarm
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.jobs.ensemble.job import VISIT

pytest.importorskip("onnxruntime")


@pytest.fixture
def swarm(tmp_path):
    swarm = line_swarm(2, 0, quorum=1, peer_timeout=1.0)
    swarm.limits["a001"] = {"asker1": AskerLimits(allow=["predict"])}
    for name, site in swarm.sites.items():
        swarm.sites[name] = replace(site, state_dir=tmp_path)
        swarm.start(name)
    swarm.run(2)
    assert visit(swarm, "asker").contributors == ("a000", "a001")
    return swarm


def visit(swarm, asker):
    job = swarm.submit(asker, VISIT, NoOptions(), "a000")
    swarm.run(30, lambda: job.answer)
    return open_parcel(job.answer.outcome, VISIT.outcome).model.info


@pytest.mark.parametrize("present", [True, False])
def test_an_asker_that_a_site_refuses_does_not_get_its_model_from_the_server(swarm, present):
    if not present:
        swarm.kill("a001")
        swarm.run(3)
    refused = visit(swarm, "asker1")
    assert refused.contributors == ("a000",)
    assert "allow" in refused.missing["a001"]
    assert "consents" not in refused.details
    assert visit(swarm, "asker2").contributors == ("a000", "a001")


def test_a_site_withdraws_its_model_by_allowing_it_to_nobody(swarm, tmp_path):
    swarm.reload("a001", replace(swarm.sites["a001"], allow=frozenset({"predict"})))
    swarm.run(2)
    visit(swarm, "asker")
    assert Stored.read(tmp_path / "ensemble-a000.npz").info.contributors == ("a000",)

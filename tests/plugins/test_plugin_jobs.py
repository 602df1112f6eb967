"""The example plug-in, found by its entry point, on real agents and in the simulator."""

import ast
import importlib.metadata
import sys
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, regression_table

from peerfuse import InputError, LocalSwarm, NoQuorum, PeerfuseWarning, Site, plugins
from peerfuse._features import ENTRY_POINTS, installed_plugins, with_plugins
from peerfuse.agents.config.setup import deployed_setup
from peerfuse.plugins import REALS_IN_ANY_UNIT, Feature, add_up, check_feature, read_numbers

EXAMPLE = ROOT / "examples/correlation"
COLUMNS = ["a", "b", "y"]
TABLES = {name: regression_table(40, seed) + seed for seed, name in enumerate(["n1", "n2", "n3", "n4", "n5", "n6"])}


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    """CI installs it with pip. Elsewhere, its entry point is laid out as pip would."""
    if "correlation" in installed_plugins():
        yield
        return
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    info = tmp_path_factory.mktemp("site") / "peerfuse_correlation-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        f"[{ENTRY_POINTS}]\ncorrelation = {project['entry-points'][ENTRY_POINTS]['correlation']}\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        patch.syspath_prepend(info.parent)
        yield


@pytest.fixture(scope="module")
def swarm(installed):
    """A line with a spur. n2, in the middle, doesn't list the plug-in; n6 lists it but doesn't allow it."""
    sites = {name: Site(None, train_data=table, plugins=["correlation"]) for name, table in TABLES.items()}
    sites["n2"] = replace(sites["n2"], plugins=None)
    sites["n6"] = replace(sites["n6"], allow=["describe"])
    links = [("n1", "n2"), ("n2", "n3"), ("n3", "n4"), ("n4", "n5"), ("n2", "n6")]
    with LocalSwarm(sites, topology=links, masked=True, quorum=3) as running:
        yield running


def pooled(names):
    return pd.concat([TABLES[name] for name in names])[COLUMNS].corr()


def run(swarm, **options):
    with pytest.warns(PeerfuseWarning, match="is missing"):
        return swarm.run("correlation", **{"columns": COLUMNS} | options)


@pytest.mark.parametrize("via", ["n1", "n2", "n6"])
def test_a_member_that_lacks_the_plug_in_relays_and_is_named(swarm, via):
    result = run(swarm, via=via)
    assert result.contributors == ["n1", "n3", "n4", "n5"]
    assert result.missing == {
        "n2": "it doesn't list correlation in its `plugins`",
        "n6": "it doesn't allow correlation",
    }
    pd.testing.assert_frame_equal(result.outcome.to_frame(), pooled(result.contributors))


def test_bad_input_is_named(swarm):
    with pytest.raises(InputError, match="did you mean columns"):
        swarm.run("correlation", colums=COLUMNS)
    with pytest.raises(NoQuorum, match="it has no column 'z'"):
        swarm.run("correlation", columns=["a", "z"])
    with pytest.raises(InputError, match="no plug-in 'covariance' here"):
        swarm.run("covariance")


def test_a_site_killed_in_mid_job_leaves_the_answer_of_the_rest(swarm):
    swarm.kill("n5", step=5)
    result = run(swarm)
    assert result.contributors == ["n1", "n3", "n4"]
    assert result.outcome.rows == 120
    np.testing.assert_allclose(result.outcome.matrix, pooled(result.contributors))


def test_the_example_is_short_and_imports_only_public_names():
    source = (EXAMPLE / "peerfuse_correlation.py").read_text()
    assert len(source.splitlines()) < 100
    ours = [node for node in ast.walk(ast.parse(source)) if "peerfuse" in getattr(node, "module", "")]
    assert {node.module for node in ours} == {"peerfuse.plugins"}
    assert {alias.name for node in ours for alias in node.names} <= set(plugins.__all__)


def check(plugin, tables=None, **how):
    def expected(rows):
        return {"matrix": rows[COLUMNS].corr(), "rows": len(rows)}

    return check_feature(plugin, tables or list(TABLES.values()), expected, options={"columns": COLUMNS}, **how)


def test_check_feature_passes_the_example():
    assert check("correlation", trials=12) == []


def test_check_feature_catches_a_job_that_centres_at_each_site():
    from peerfuse_correlation import FEATURE, Correlations

    def careless(me, facts, options):
        numbers = yield from read_numbers(me, options.columns)
        centred = numbers - numbers.mean(axis=0) if len(numbers) else numbers
        products = yield from add_up(centred.T @ centred, REALS_IN_ANY_UNIT)
        spreads = np.sqrt(np.diag(products))
        return Correlations(columns=options.columns, matrix=products / np.outer(spreads, spreads), rows=0)

    job = replace(FEATURE.jobs["correlation"], name="careless", permission="careless", method=careless)
    wrong = Feature("careless", permissions={"careless": FEATURE.permissions["correlation"]}, jobs={"careless": job})
    (problem,) = check(wrong, trials=1)
    assert "but the pooled rows give" in problem


def test_a_column_that_tells_of_one_person_releases_nothing():
    tables = [table.assign(b=0.0) for table in TABLES.values()]
    for table in tables[:2]:  # so that one is left if the other site takes no part
        table.loc[0, "b"] = 87.0
    (problem,) = check("correlation", tables, trials=1)
    assert "all but a few people have one value of 'b'" in problem


def test_a_plug_in_can_t_take_a_built_in_name():
    with pytest.raises(InputError, match="both have 'predict' among their jobs"):
        with_plugins([Feature("thief", jobs={"predict": None})])


def test_a_line_in_the_shared_file_imports_nothing(tmp_path, monkeypatch):
    for path in (ROOT / "tests/released/formats/release-0.2").glob("*.*"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    (tmp_path / "north-key.toml").chmod(0o600)
    shared = tmp_path / "swarm.toml"
    shared.write_text(shared.read_text().replace("[agents.north]", '[agents.north]\nplugins = ["correlation"]'))
    monkeypatch.delitem(sys.modules, "peerfuse_correlation", raising=False)
    monkeypatch.setattr(importlib.metadata.EntryPoint, "load", lambda _: pytest.fail("it was imported"))
    assert "correlation" not in deployed_setup(shared, "north", tmp_path / "north.toml").site.features.versions

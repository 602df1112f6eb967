"""Every public name is in the API reference, with its parameters, what it returns and an example."""

import ast
import doctest
import inspect
import pkgutil
import re

import pytest
from helpers import ROOT

import peerfuse
from peerfuse import plugins
from peerfuse.jobs.study.ask import Study
from peerfuse.swarm import Swarm

PAGES = "\n".join(page.read_text() for page in sorted((ROOT / "docs/reference/api").glob("*.md")))
LISTED = {
    path: re.findall(r"\w+", members)
    for path, members in re.findall(r"^::: (\S+)(?:\n +options:\n +members: \[(.*)])?", PAGES, re.MULTILINE)
}
MADE_BY_USERS = {"LocalSwarm", "Site", "NoQuorum", "Feature", "Discloses", "Job", "Masks"}
FOR_BUILT_IN_FEATURES = "package mixes needs_quorum slow_import needs_survey needs_target sharing in_one_sum row_counts"


def lacks(thing):
    text = thing.__doc__ or ""
    if not callable(thing):  # a property
        return [] if text else ["a docstring"]
    text = inspect.cleandoc(text)
    examples = doctest.DocTestParser().get_examples(text)
    for example in examples:
        ast.parse(example.source)
    lacking = [] if examples else ["an example"]
    if inspect.isclass(thing) and thing.__name__ not in MADE_BY_USERS:
        return lacking

    signature = inspect.signature(thing)
    entries = re.findall(r"^    ([\w*, ]+): ", text, re.MULTILINE)
    described = re.findall(r"\w+", " ".join(["self", FOR_BUILT_IN_FEATURES, *entries]))
    lacking += [f"the parameter {name}" for name in signature.parameters if name not in described]
    if not inspect.isclass(thing) and signature.return_annotation is not None and "\nReturns:\n" not in text:
        lacking.append("what it returns")
    return lacking


@pytest.mark.parametrize("path", LISTED)
def test_nothing_is_lacking(path):
    thing = pkgutil.resolve_name(path)
    parts = {thing.__name__: thing} | {name: inspect.getattr_static(thing, name) for name in LISTED[path]}
    assert {name: lacking for name, part in parts.items() if (lacking := lacks(part))} == {}


@pytest.mark.parametrize("module", [peerfuse, plugins], ids=lambda module: module.__name__)
def test_every_exported_name_is_listed(module):
    unlisted = [name for name in module.__all__ if f"{module.__name__}.{name}" not in LISTED]
    assert [name for name in unlisted if f"| `{name}" not in PAGES] == []


@pytest.mark.parametrize("kind", [Swarm, peerfuse.LocalSwarm, peerfuse.Result, Study], ids=lambda kind: kind.__name__)
def test_every_method_is_listed(kind):
    listed = {
        name for path, members in LISTED.items() if pkgutil.resolve_name(path) in kind.__mro__ for name in members
    }
    own = {name for name, part in vars(kind).items() if not name.startswith("_") and hasattr(part, "__get__")}
    assert own - listed == set()

"""The docs are true: their examples print what they show, their quotations are current, and nothing is left out."""

import re

import pytest
from helpers import ROOT
from pages import BLOCK, check_page, shows

from peerfuse.agents.config.settings import AgentSettings, SwarmFile
from peerfuse.experts.permissions import PERMISSIONS
from peerfuse.launcher.cli.main import PANELS

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
NEEDS_CONTAINERS = DOCS / "tutorials/break.md"  # test_containers.py runs it
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text()) and page != NEEDS_CONTAINERS]


def name_of(page):
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
def test_examples(page, tmp_path):
    check_page(page, tmp_path)


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [
        ("RMSE  5.01 from 3 sites, in 12 s", True),
        ("RMSE 5.50 from 3 sites, in 1 s", False),
        ("RMSE 5.00 from 4 sites, in 1 s", False),
        ("MAE 5.00 from 3 sites, in 1 s", False),
        ("RMSE 5.00 from 3 sites, in 1 s\nwarning: a site is missing", False),
    ],
)
def test_an_output_that_has_gone_stale_is_noticed(printed, agrees):
    assert shows("RMSE 5.00 from 3 sites, in ... s", printed) == agrees


def test_the_last_digits_of_a_csv_s_cell_may_differ():
    assert shows("40,108.342719544616,1,200 rows", "40,108.342719544617,1,200 rows")


def test_links_lead_somewhere():
    """`make docs` checks their anchors too, but not the README's."""
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [f"{name_of(page)}: {target}" for page, target in links if not (page.parent / target).exists()] == []


def test_the_source_names_pages_that_exist():
    sources = [path for path in ROOT.glob("[a-z]*/**/*.py") if "build" not in path.relative_to(ROOT).parts]
    named = {page for source in sources for page in re.findall(r"docs/[\w/-]+\.md", source.read_text())}
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_setting_is_documented():
    page = (DOCS / "reference/swarm-file.md").read_text()
    keys = {*SwarmFile.model_fields, *AgentSettings.model_fields, *PERMISSIONS} - {"agents", "askers"}
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_every_command_is_documented():
    page = (DOCS / "reference/commands.md").read_text()
    names = [command.__name__ for commands in PANELS.values() for command in commands]
    assert [name for name in names if f"`{name}" not in page] == []


def test_the_papers_page_quotes_the_code_as_it_is():
    text = (DOCS / "explanation/papers.md").read_text()
    quotations = re.findall(r"<!-- from: (\S+) -->\n```python\n(.*?)```", text, re.DOTALL)
    lines = [(path, line.strip()) for path, code in quotations for line in code.splitlines()]
    assert lines
    assert [line for path, line in lines if line not in (ROOT / path).read_text()] == []


def test_the_plug_in_tutorial_writes_the_example_package():
    blocks = BLOCK.finditer((DOCS / "tutorials/plugin.md").read_text())
    written = {block["file"]: block["text"] for block in blocks if block["file"]}
    package = ["correlation/peerfuse_correlation.py", "correlation/pyproject.toml"]
    assert written == {name: (ROOT / "examples" / name).read_text() for name in package}


def test_the_architecture_names_files_that_exist():
    sources = [str(path) for path in ROOT.glob("[a-z]*/**/*.py")]
    for name in re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()):
        assert any(source.endswith(f"/{name}") for source in sources), name

"""The examples in the docs are run, in order, in an empty folder for each page."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT, free_port

import peerfuse
from peerfuse.agents.config.settings import AgentSettings, SwarmFile
from peerfuse.experts.permissions import PERMISSIONS
from peerfuse.launcher.cli.main import PANELS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"<!-- (run|file: (\S+)) -->\n```(\w+)\n(.*?)```", re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.stem
)
def test_examples(page, tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    port = str(free_port())
    for _, file, language, text in EXAMPLE.findall(page.read_text()):
        if file:
            (tmp_path / file).write_text(text)
        else:
            text = text.replace("7443", port)
            command = [sys.executable, "-c", text] if language == "python" else ["sh", "-ec", text]
            with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True) as example:
                try:
                    assert example.wait() == 0, text
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(example.pid, signal.SIGKILL)  # what it has left in the background


def test_links_lead_somewhere_and_everything_public_is_documented():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    settings, reference = (ROOT / "docs/swarm-file.md").read_text(), (ROOT / "docs/reference.md").read_text()
    for key in {*SwarmFile.model_fields, *AgentSettings.model_fields, *PERMISSIONS} - {"agents", "askers"}:
        assert f"`{key}`" in settings
    for name in [*peerfuse.__all__, *(command.__name__ for commands in PANELS.values() for command in commands)]:
        assert f"`{name}" in reference


def test_the_wheel_lists_every_folder():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = [path.parent for top in listed["package-dir"].values() for path in (ROOT / top).rglob("__init__.py")]
    names = {".".join(("peerfuse", *folder.relative_to(ROOT).parts)).removesuffix(".api") for folder in folders}
    assert set(listed["packages"]) == names


def test_the_architecture_names_files_that_exist():
    sources = [str(path) for path in ROOT.glob("[a-z]*/**/*.py")]
    for name in re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()):
        assert any(source.endswith(f"/{name}") for source in sources), name

"""Running the examples on a page of the docs, in order, and comparing what they print with what the page shows.

A comment above a block of code says what it is:

    <!-- run -->         Python, in one interpreter for the page; or shell commands
    <!-- file: NAME -->  a file to save
    <!-- prints -->      what the last block that ran prints. `...` stands for any text, such as a time

As a program, this brings the outputs and the pictures of the pages that it is given up to date.
"""

import contextlib
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import ROOT, free_port
from PIL import Image

BLOCK = re.compile(r"<!-- (?P<kind>run|prints|file: (?P<file>\S+)) -->\n```(?P<language>\w+)\n(?P<text>.*?)```", re.S)
PICTURE = re.compile(r"!\[[^]]*]\(([^)]+\.png)\)")
NUMBER = re.compile(r"(\d{1,3}(?:,\d{3})+(?!\.?\d)|\d+(?:\.\d+)?)")  # a comma may also part two cells of a CSV
TEST_IMAGE = os.environ.get("PEERFUSE_IMAGE", "peerfuse-test:latest")  # as the container tests build it
PROGRESS = re.compile(r"^[a-z ]+: [\d,]+ of [\d,]+\n", re.M)  # told only when the machine is slow
BETWEEN = "\x1e"
TOLERANCE = 0.03  # other versions of the libraries fit slightly different models


def _script(page, replacements):
    lines = [
        "import os as _os, pathlib as _pathlib, subprocess as _subprocess, warnings as _warnings",
        r"_warnings.formatwarning = lambda text, kind, *_: f'{kind.__name__}: {text}\n'",
    ]
    for block in BLOCK.finditer(page.read_text()):
        text = block["text"]
        for old, new in replacements.items():
            text = text.replace(old, new)
        if block["file"]:
            lines.append(f"_path = _pathlib.Path({block['file']!r}); _path.parent.mkdir(exist_ok=True)")
            lines.append(f"_path.write_text({text!r})")
        elif block["kind"] == "run":
            lines.append(f"print(end={BETWEEN!r})")
            lines.append(text if block["language"] == "python" else f"_subprocess.check_call(['sh', '-ec', {text!r}])")
            lines += [f"_os.chdir({folder!r})" for folder in re.findall(r"^cd (\S+)$", text, re.M)]
    return "\n".join(lines)


def _compose():
    has_plugin = shutil.which("docker") and not subprocess.run(["docker", "compose"], capture_output=True).returncode
    return "docker compose" if has_plugin else "docker-compose"


def _stand_ins(folder):
    """So that the examples leave this machine's ports, environment and images as they are."""
    return {
        "7443": str(free_port()),
        "pip install --quiet ./": f"python -m pip install --quiet --no-deps --target {folder}/.installed ./",
        "peerfuse:latest": TEST_IMAGE,
        "docker compose": _compose(),
    }


def run_page(page, folder):
    """Each `prints` block, with what was really printed there."""
    Path(folder, ".installed").mkdir()
    env = os.environ | {
        "PYTHONPATH": f"{folder}/.installed",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "120",
        "MPLBACKEND": "agg",
    }
    script = _script(page, _stand_ins(folder))
    with tempfile.TemporaryFile("w+") as log:  # and not a pipe, which agents in the background would hold open
        how = {"cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with subprocess.Popen([sys.executable, "-uc", script], start_new_session=True, **how) as examples:
            try:
                code = examples.wait()
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(examples.pid, signal.SIGKILL)
                for project in Path(folder).glob("*/docker-compose.yml"):
                    subprocess.run(f"{_compose()} down -v".split(), cwd=project.parent, capture_output=True)
        log.seek(0)
        said = log.read()
    assert code == 0, said[-4000:]

    outputs, pairs, last = iter(PROGRESS.sub("", said).split(BETWEEN)[1:]), [], ""
    for block in BLOCK.finditer(page.read_text()):
        if block["kind"] == "run":
            last = "".join(f"{line.rstrip()}\n" for line in next(outputs).strip("\n").splitlines())
        elif block["kind"] == "prints":
            pairs.append((block, last))
    return pairs


def shows(shown, printed):
    """Whether it has the same words, and nearly the same numbers. Spacing and the length of rules don't count."""

    def plain(text):
        return " ".join(re.sub(r"([-─=])\1+", r"\1", text).split())

    pattern, numbers = "", []
    for place, part in enumerate(re.split(r" ?\.\.\. ?", plain(shown))):
        pieces = NUMBER.split(part)
        pattern += ".*?" * bool(place) + NUMBER.pattern.join(map(re.escape, pieces[::2]))
        numbers += pieces[1::2]
    found = re.fullmatch(pattern, plain(printed))
    return bool(found) and all(map(_near, numbers, found.groups()))


def _near(shown, printed):
    if "." not in shown or "," in shown + printed:
        return shown == printed
    last_place = 10 ** -min(len(shown.partition(".")[2]), 3)
    return math.isclose(float(shown), float(printed), rel_tol=TOLERANCE, abs_tol=2 * last_place)


def source_of(picture, folder):
    """The examples save each picture under its own name, or a page of that name."""
    return next(
        (path for path in Path(folder).rglob(f"{Path(picture).stem}.*") if path.suffix in (".png", ".html")), None
    )


def check_page(page, folder):
    for block, printed in run_page(page, folder):
        assert shows(block["text"], printed), f"{page.name} shows\n{block['text']}\nbut that printed\n{printed}"
    if page.parent.name == "tutorials":
        unmade = [picture for picture in PICTURE.findall(page.read_text()) if not source_of(picture, folder)]
        assert not unmade, f"{page.name} shows {unmade}, which its examples don't make"


def refresh(page):
    with tempfile.TemporaryDirectory() as folder:
        text = page.read_text()
        for block, printed in reversed(run_page(page, folder)):
            if not shows(block["text"], printed):
                text = text[: block.start("text")] + printed + text[block.end("text") :]
        page.write_text(text)

        for picture in PICTURE.findall(text):
            if source := source_of(picture, folder):
                _keep(source if source.suffix == ".png" else _screenshot(source), page.parent / picture)


def _screenshot(html):
    picture = html.with_suffix(".png")
    options = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=960,1000", f"--screenshot={picture}"]
    subprocess.run(["chromium", *options, html.as_uri()], check=True, capture_output=True)
    return picture


def _keep(picture, path):
    path.parent.mkdir(exist_ok=True)
    Image.open(picture).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(ROOT / name)

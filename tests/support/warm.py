"""Nurseries and commands forked from one process that has done the imports, which take seconds each time.

Programs and pages that the tests run as subprocesses still start both afresh, as users do.
"""

import importlib
import importlib.util
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from peerfuse.launcher.local import nursery

LIBRARIES = [name for name in ("xgboost", "lightgbm") if importlib.util.find_spec(name)]
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["peerfuse.launcher.local.rehearsal", *LIBRARIES])


class _Process(FORKS.Process):
    wait = FORKS.Process.join


def launch_nursery(line, env, modules):
    """In place of `nursery.launch`."""
    process = _Process(target=_keep, args=(line, env, modules), daemon=True)
    process.start()
    return process


def _keep(line, env, modules):
    os.setsid()
    os.dup2(2, 1)
    _adopt(env)
    nursery.Keeper(line, os.getppid()).serve(modules)


def _adopt(env):
    os.environ.clear()
    os.environ.update(env)
    multiprocessing.current_process().daemon = False  # or a model could start no process of its own


def run_command(args, cwd=None, input="", env=None, timeout=200):
    """As `subprocess.run` would give for `peerfuse ARGS`."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        for path, text in zip(streams, (input, "", ""), strict=True):
            path.write_text(text)
        process = _Process(target=_command, args=(args, cwd or ".", dict(env or os.environ), streams), daemon=True)
        process.start()
        try:
            process.join(timeout)
            if process.is_alive():
                raise subprocess.TimeoutExpired(args, timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, process.exitcode, streams[1].read_text(), streams[2].read_text())


def _command(args, cwd, env, streams):
    os.chdir(cwd)
    _adopt(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin, sys.argv = open(0), ["peerfuse", *args]  # noqa: SIM115
    nursery.launch = launch_nursery
    importlib.import_module("peerfuse.launcher.cli.main").main()

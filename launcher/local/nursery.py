"""The process that local agents are forked from, and that takes them all with it when the launcher ends.

It imports the heavy libraries once, so that an agent starts in milliseconds and shares their memory. It holds no
sockets of the swarm and runs no site's model. Pickle is used only between a launcher and the processes that it started.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Iterable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from peerfuse.errors import InputError, PeerfuseError, one_line

# If the launcher has imported one of these, its models most likely need it.
PRELOADED_IF_USED = {"torch": "torch._dynamo", "xgboost": "xgboost", "lightgbm": "lightgbm"}
# Ten agents that each start a thread for every core only get in each other's way.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1")
# A process that has touched CUDA can't fork one that uses it. The nursery is started afresh, whatever the launcher has
# done, and with this an import that asks whether there is a GPU doesn't touch it.
LEAVE_CUDA_ALONE = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
PR_SET_PDEATHSIG = 1


def launch(line: Connection, env: dict[str, str], modules: list[str]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(line.fileno()), str(os.getpid()), *modules],
        pass_fds=[line.fileno()],
        stdin=subprocess.DEVNULL,
        stdout=2,  # a model that prints must not spoil the results
        env=env,
        start_new_session=True,  # Ctrl-C is for the launcher
    )


class Nursery:
    """The launcher's handle on it."""

    def __init__(self) -> None:
        self._line, theirs = Pipe()
        path = os.pathsep.join(entry or os.getcwd() for entry in sys.path)
        env = ONE_THREAD | LEAVE_CUDA_ALONE | dict(os.environ)
        env |= {"PYTHONPATH": path, "ARROW_DEFAULT_MEMORY_POOL": "system"}
        used = [module for library, module in PRELOADED_IF_USED.items() if library in sys.modules]
        process = launch(theirs, env, used)
        theirs.close()
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, _stop, os.getpid(), self._line, process)

    def start(self, recipes: dict[str, bytes], roster: object) -> dict[str, int]:
        """Each recipe is a pickled function from the roster to an Agent. Returns the process ids of all, when ready."""
        pids: dict[str, int] = self._request("start", recipes, roster)
        return pids

    def signal(self, name: str, number: int) -> None:
        """Returns once a killed agent has gone."""
        self._request("signal", name, number)

    def running(self) -> dict[str, int]:
        pids: dict[str, int] = self._request("running")
        return pids

    def _request(self, *request: Any) -> Any:
        with self._lock:
            try:
                self._line.send(request)
                reply = self._line.recv()
            except (EOFError, OSError):
                raise PeerfuseError("the local swarm has been stopped") from None
        if isinstance(reply, str):
            raise InputError(reply)
        return reply


_started_early: list[Nursery] = []


def start_early() -> None:
    """For a command that will start a swarm: the nursery's imports then overlap with the command's own."""
    _started_early.append(Nursery())


def take_nursery() -> Nursery:
    return _started_early.pop() if _started_early else Nursery()


def _stop(owner: int, line: Connection, process: "subprocess.Popen[bytes]") -> None:
    if os.getpid() == owner:
        line.close()
        process.terminate()
        process.wait()


def warm_up(modules: Iterable[str] = ()) -> None:
    """The libraries are imported only here, so that a launcher can start a nursery before its own imports."""
    gc.disable()  # nearly all that imports make is kept
    for module in modules:
        importlib.import_module(module)
    importlib.import_module("peerfuse.launcher.local.rehearsal").rehearse()
    gc.freeze()  # or the collector's bookkeeping would copy every shared page into every agent
    gc.enable()


class Keeper:
    """The nursery's own side."""

    def __init__(self, line: Connection, launcher: int) -> None:
        self._line, self._launcher = line, launcher
        self._children: dict[str, int] = {}

    def serve(self, modules: list[str]) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: self._end())
        try:
            warm_up(modules)
            while True:
                self._wait_for(self._line.fileno())
                command, *arguments = self._line.recv()
                self._line.send(getattr(self, command)(*arguments))
        except (EOFError, OSError):
            pass
        except Exception:
            traceback.print_exc()
        self._end()

    def start(self, recipes: dict[str, bytes], roster: object) -> dict[str, int] | str:
        gc.freeze()  # the roster too
        # Agents wait at a gate until all are ready, or the first would slow the rest by dialling them.
        reports, (gate, opening) = {}, os.pipe()
        for name, recipe in recipes.items():
            reports[name], report = os.pipe()
            with warnings.catch_warnings(action="ignore"):  # about libraries' idle threads
                pid = os.fork()
            if pid == 0:
                self._line.close()
                for descriptor in (opening, *reports.values()):
                    os.close(descriptor)
                _run_agent(name, recipe, roster, report, gate)
            os.close(report)
            self._children[name] = pid
        pids, problems = {name: self._children[name] for name in recipes}, []
        for name, descriptor in reports.items():
            self._wait_for(descriptor)
            if (said := os.read(descriptor, 4096)) != b"ready":
                problems.append(
                    said.decode(errors="replace") or f"site {name}: its process crashed while loading the model"
                )
            os.close(descriptor)
        os.close(gate)
        os.close(opening)
        return problems[0] if problems else pids

    def signal(self, name: str, number: int) -> None:
        if pid := self.running().get(name):
            os.kill(pid, number)
            if number == signal.SIGKILL:
                os.waitpid(self._children.pop(name), 0)

    def running(self) -> dict[str, int]:
        self._children = {name: pid for name, pid in self._children.items() if os.waitpid(pid, os.WNOHANG)[0] == 0}
        return self._children

    def _wait_for(self, descriptor: int) -> None:
        """The line closes when the launcher ends, unless a fork of it lives on; so its process id is watched too."""
        watched = select.poll()
        for each in {descriptor, self._line.fileno()}:
            watched.register(each, select.POLLIN)
        while not (ready := dict(watched.poll(500))):
            self.running()
            if os.getppid() != self._launcher:
                raise EOFError
        if descriptor not in ready:
            raise EOFError

    def _end(self) -> NoReturn:
        for pid in self._children.values():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        os.killpg(0, signal.SIGKILL)  # this process leads its own group: ourselves, and whatever a model started
        os._exit(0)


def _run_agent(name: str, recipe: bytes, roster: object, report: int, gate: int) -> NoReturn:
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if sys.platform == "linux":  # in case the nursery itself is killed
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        try:
            agent = pickle.loads(recipe)(roster)
        except Exception as error:
            problem = str(error) if isinstance(error, InputError) else f"site {name} can't start: {one_line(error)}"
            os.write(report, problem.encode()[:4000])
        else:
            os.write(report, b"ready")
            os.close(report)
            os.read(gate, 1)
            os.close(gate)
            agent.run()
    except BaseException:
        traceback.print_exc()
    os._exit(0)


if __name__ == "__main__":
    Keeper(Connection(int(sys.argv[1])), int(sys.argv[2])).serve(sys.argv[3:])

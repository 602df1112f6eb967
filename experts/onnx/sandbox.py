"""Running another site's ONNX graph: checked first, and then in a process that can open no file or socket.

The process has limits on memory and time, and sends back plain numbers, never a pickle.
"""

import math
import os
import pickle
import resource
import subprocess
import sys
import threading
import weakref
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError, one_line
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.onnx.graph import parts_of, require_onnx
from peerfuse.experts.onnx.model import OnnxModel
from peerfuse.experts.onnx.outputs import written_meaning
from peerfuse.experts.onnx.released import released_meaning
from peerfuse.experts.outputs.meaning import Interpreted, Meaning

MAX_MODEL_BYTES = 64 << 20
MEMORY_BYTES = 2 << 30  # on top of what the libraries take
SECONDS = 20.0  # for one batch
BATCH, BATCH_VALUES = 1000, 1 << 20  # rows, and values in all
MEANING_BYTES = 1 << 20
STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


def check_graph(data: bytes) -> None:
    """Standard operators only, no unbounded loop, and no tensor that is stored in a file."""
    onnx, _ = require_onnx()
    for part in parts_of(onnx.load_from_string(data)):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise InputError("the graph refers to a file")
        if isinstance(part, onnx.NodeProto) and (part.domain not in STANDARD_DOMAINS or part.op_type == "Loop"):
            raise InputError(f"the graph uses the operator {part.op_type[:40]}, which is not allowed")


def shared_graph(data: bytes, classifies: bool) -> Interpreted:
    """A graph as the site that shared it reads it. This runs it."""
    model = OnnxModel(data)
    return Interpreted(model, written_meaning(model.graph()) or released_meaning(model, classifies))


class Sandbox:
    """Starts its process on first use, and again after a graph has overrun or crashed it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._line: Connection | None = None
        self._sent: set[int] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Sandbox, ()

    def run(self, data: bytes, rows: Any, outputs: int) -> Array:
        """`outputs` numbers for each row: class probabilities, or one prediction."""
        if len(data) > MAX_MODEL_BYTES:
            raise ModelFailure(f"the graph is over the limit of {MAX_MODEL_BYTES >> 20} MiB")
        with self._lock:
            size = max(1, min(BATCH, BATCH_VALUES // math.prod(rows.shape[1:])))
            return np.concatenate([self._run(data, rows[at : at + size], outputs) for at in range(0, len(rows), size)])

    def meaning(self, data: bytes, outputs: int) -> Meaning:
        """How `run` reads the graph."""
        with self._lock:
            return Meaning.model_validate_json(self._ask(data, None, outputs, MEANING_BYTES))

    def close(self) -> None:
        if self._line is not None:
            self._line, self._sent = None, set()
            self._stop()

    def _run(self, data: bytes, rows: Any, outputs: int) -> Array:
        reply = self._ask(data, rows, outputs, 8 * len(rows) * outputs)
        if len(reply) != 8 * len(rows) * outputs:
            raise ModelFailure("the graph failed: it returned the wrong shape")
        return np.frombuffer(reply).reshape(len(rows), outputs)

    def _ask(self, data: bytes, rows: Any, outputs: int, most_bytes: int) -> bytes:
        line = self._line or self._start()
        try:
            line.send((hash(data), None if hash(data) in self._sent else data, rows, outputs))
            if not line.poll(SECONDS):
                raise TimeoutError
            reply = line.recv_bytes(most_bytes + 1000)
        except (OSError, EOFError) as error:
            self.close()
            raise GraphOverran(
                f"the graph ran past {SECONDS:g} s" if isinstance(error, TimeoutError) else "the graph crashed"
            ) from None
        if reply[:1] != b"+":
            raise ModelFailure(f"the graph failed: {reply[1:].decode(errors='replace')}")
        self._sent.add(hash(data))
        return reply[1:]

    def _start(self) -> Connection:
        require_onnx()
        self._line, theirs = Pipe()
        env = {key: value for key, value in os.environ.items() if key.startswith(("LD_", "DYLD_", "OPENBLAS_"))}
        env |= {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
        quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=env, **quiet)
        theirs.close()
        self._stop = weakref.finalize(self, _kill, process, self._line)
        self._line.recv_bytes()  # the time limit is for graphs, not for imports
        return self._line


class GraphOverran(BaseException):
    """Not an Exception, so that it passes the search for rows that a model refuses, which would only repeat it."""


def _kill(process: "subprocess.Popen[bytes]", line: Connection) -> None:
    process.kill()
    process.wait()
    line.close()


def _serve(line: Connection) -> None:
    import signal

    import pandas as pd

    onnx, _ = require_onnx()
    # Whatever these load on first use must be loaded before files are shut off.
    pickle.loads(pickle.dumps(pd.DataFrame({"a": ["b"], "c": [1.0]}))).iloc[:, :1].to_numpy()
    np.random.default_rng(0).uniform()
    port = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, 1]) for name in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "warm-up", port[:1], port[1:])
    trial = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    shared_graph(trial.SerializeToString(), classifies=False).values(np.ones((1, 1)))
    if sys.platform == "linux":
        with open("/proc/self/statm") as sizes:
            limit = int(sizes.read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    line.send_bytes(b"ready")
    models: dict[int, Interpreted] = {}
    while True:
        key, data, rows, outputs = line.recv()
        signal.alarm(int(2 * SECONDS))  # in case the agent is no longer there to end it
        try:
            if data is not None:
                check_graph(data)
                models[key] = shared_graph(data, classifies=outputs > 1)
            if rows is None:
                reply = b"+" + models[key].meaning.model_dump_json().encode()
            elif (answer := models[key].values(rows)).size == len(rows) * outputs:
                reply = b"+" + answer.tobytes()
            else:
                reply = b"-it returned the wrong shape"
        except Exception as error:
            reply = b"-" + one_line(error).encode()[:900]
        signal.alarm(0)
        line.send_bytes(reply)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))

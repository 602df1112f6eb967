"""The floor: bare blocking pyzmq with CURVE. Rows go down a tree, terms come up, and the total goes back down."""

import contextlib
import multiprocessing

import numpy as np
import zmq
from common import COLUMNS, ridge, terms

BRANCHING = 3


def _dial(context, port, keys):
    sock = context.socket(zmq.PAIR)
    sock.curve_publickey, sock.curve_secretkey = zmq.curve_keypair()
    sock.curve_serverkey = keys[0]
    sock.connect(f"tcp://127.0.0.1:{port}")
    return sock


def _serve(number, child_ports, keys, tell):
    context, model = zmq.Context(), ridge(number)
    parent = context.socket(zmq.PAIR)
    parent.curve_server, parent.curve_secretkey = True, keys[1]
    tell.send(parent.bind_to_random_port("tcp://127.0.0.1"))
    children = [_dial(context, port, keys) for port in child_ports]
    while True:
        data = parent.recv(copy=False)
        for child in children:
            child.send(data, copy=False)
        total = terms(model, np.frombuffer(data).reshape(-1, COLUMNS))
        for child in children:
            total += np.frombuffer(child.recv(copy=False)).reshape(2, -1)
        parent.send(total, copy=False)
        if number:
            total = parent.recv(copy=False)
        for child in children:
            child.send(total, copy=False)


@contextlib.contextmanager
def floor(count):
    """Gives a function from rows to the fused mean."""
    keys, ports, processes, fork = zmq.curve_keypair(), {}, [], multiprocessing.get_context("fork")
    for number in reversed(range(count)):
        ours, theirs = fork.Pipe()
        below = [ports[child] for child in range(BRANCHING * number + 1, min(count, BRANCHING * (number + 1) + 1))]
        processes.append(fork.Process(target=_serve, args=(number, below, keys, theirs), daemon=True))
        processes[-1].start()
        ports[number] = ours.recv()
    context = zmq.Context()
    root = _dial(context, ports[0], keys)

    def predict(x):
        root.send(x, copy=False)
        precision, weighted = np.frombuffer(root.recv(copy=False)).reshape(2, -1)
        return weighted / precision

    try:
        yield predict
    finally:
        context.destroy(linger=0)
        for process in processes:
            process.kill()

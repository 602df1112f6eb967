import contextlib
import itertools
import logging
import random
import struct

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from test_simulation import overhear, started, voters

from peerfuse.agents.protocol import codec, messages
from peerfuse.agents.protocol.links import link
from peerfuse.agents.protocol.links.awareness import Awareness
from peerfuse.fusion.runtime import packing

PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=5),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
)


@given(arrays.arrays(st.sampled_from(packing.DTYPES), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_come_back_as_they_were(array):
    back = packing.unpack(packing.pack({"a": [array.T, array]}))["a"][0]
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.T.shape, array.T.tobytes())


@settings(max_examples=400)
@given(
    st.binary()
    | st.builds(lambda kind, fields: packing.pack([kind, *fields]), st.integers(0, 9), st.lists(PLAIN, max_size=6))
)
def test_the_decoder_gives_a_message_or_a_wire_error(data):
    with contextlib.suppress(packing.WireError):
        assert isinstance(codec.decode(data), (*messages.KINDS, messages.Repeat))


@pytest.mark.parametrize(
    "head",
    [
        b"\x91" * 17 + b"\x90",
        b"\x91" * 100_000,
        b"\xdd\xff\xff\xff\xff",
        msgpack.packb(msgpack.ExtType(1, struct.pack("<3Q", 99, 0, 1))),
        msgpack.packb(msgpack.ExtType(1, struct.pack("<3Q", 0, 0, 1 << 40))),
        msgpack.packb(msgpack.ExtType(1, struct.pack("<4Q", 0, 0, 1 << 61, 1 << 63))),
        bytes(packing.MAX_HEAD + 1),
    ],
    ids=range(7),
)
def test_input_past_a_limit_is_refused(head):
    with pytest.raises(packing.WireError):
        packing.unpack(struct.pack("<Q", len(head)) + head + bytes(16))


def test_damaged_copies_of_real_messages_leave_the_swarm_answering(caplog):
    caplog.set_level(logging.CRITICAL, "peerfuse")
    sim, draws = started(3, topology="line"), random.Random(0)
    heard = overhear(sim, (messages.Start, messages.Repeat, messages.Term))
    voters(sim), voters(sim)
    samples, sim.on_frame = [codec.encode(message) for _, _, message in heard], lambda *_: None
    for _ in range(4000):
        data = bytearray(draws.choice(samples))
        for _ in range(draws.randint(1, 3)):
            data[draws.randrange(len(data))] = draws.randrange(256)
        sim.nodes["a002"].mesh.send("a001", bytes(data), sim.now)
        sim.settle("a002")
        sim.run(0.01)
    assert len(voters(sim)) == 3


@given(st.integers(0, 10_000))
def test_a_link_delivers_in_order_and_once_whatever_the_frames_suffer(seed):
    draws, flying, now = random.Random(seed), [], 0.0
    ends = [
        link.Link(link.End(itertools.count(1), Awareness()), "", 1e9, lambda f, to=to: flying.append((to, f)), now)
        for to in (1, 0)
    ]
    wanted = [draws.randbytes(draws.choice([1, 50, link.SMALL_BYTES, 300_000])) for _ in range(5)]
    unsent, got = list(wanted), []
    while len(got) < len(wanted):
        now += 0.05
        assert now < 500
        for end in ends:
            end.tick(now)
        if ends[0].up and unsent:
            ends[0].send(unsent.pop(0), now)
        arriving = [frame for frame in flying for _ in range(draws.choice([0, 1, 1, 2]))]
        flying.clear()
        for to, frame in draws.sample(arriving, len(arriving)):
            got += ends[to].receive(frame, now)
    assert got == wanted

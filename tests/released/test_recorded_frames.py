"""Frames recorded from each protocol version that this release must still speak, for `predict` and `status`.

One party runs today's code and hears the others' recorded frames. It must come to the same answers, and send the same
terms. `python tests/released/test_recorded_frames.py` records a new version; a released one is never recorded again.
"""

import gzip
import random
from collections import defaultdict
from pathlib import Path

import msgpack
import numpy as np
import pytest

from peerfuse.agents.config.setup import Setup
from peerfuse.agents.protocol.asker import Asker
from peerfuse.agents.protocol.codec import decode
from peerfuse.agents.protocol.effects import Frame
from peerfuse.agents.protocol.links.link import HEADER, PROTOCOL_VERSION, SPOKEN, WHOLE
from peerfuse.agents.protocol.messages import Answer, Ask, Term
from peerfuse.agents.protocol.node.inspection import INSPECT, InspectOptions
from peerfuse.agents.protocol.node.node import Node
from peerfuse.agents.protocol.questions import STATUS
from peerfuse.agents.simulation.sites import Line, line_swarm
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.fusion.runtime.packing import open_parcel, parcel
from peerfuse.fusion.survey.job import SURVEY, SurveyOptions
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.tables.rows import Rows

FOLDER = Path(__file__).parent / "formats/frames"
RECORDED = FOLDER / f"protocol-{PROTOCOL_VERSION}.msgpack.gz"  # once it has been released
SWARM = line_swarm(3, 0)
AGENTS, ASKER = list(SWARM.roster.agents), SWARM.peer_of("asker")
X = np.array([[-1.0], [-2.5]])
STEP = 0.01  # seconds that each frame takes
QUESTIONS = {  # by the step at which each is asked
    100: (STATUS, NoOptions()),
    120: (INSPECT, InspectOptions(swarm_file=None)),
    140: (SURVEY, SurveyOptions()),
    160: (PREDICT, PredictOptions(rows=Rows.of(X), rule="poe")),
}
REPEATS = dict.fromkeys((175, 195), QUESTIONS[160])  # small ones, which protocol 3 prepares
QUESTIONS |= REPEATS


def run(live, recorded=()):
    """Returns the frames that the live parties send, as (step, sender, receiver, bytes), and the asker's answers."""
    setups = {name: Setup(SWARM.sites[name], SWARM.roster, SWARM.keys[name], None) for name in AGENTS}
    parties = {name: Node(setups[name], random.Random(name), 1, 0.0) for name in live if name != ASKER}
    if ASKER in live:
        parties[ASKER] = Asker(SWARM.roster, 1)
    arriving, sent = defaultdict(list), []
    for step, sender, receiver, data in recorded:
        if sender not in live:
            arriving[step + 1, receiver].append((sender, data))

    for step in range(220):
        for name, party in parties.items():
            now = step * STEP
            for sender, data in arriving[step, name]:
                party.receive(sender, data, now)
            if name == ASKER and step in QUESTIONS:
                question, options = QUESTIONS[step]
                party.ask(Ask(step, question.name, parcel(options), 10.0, small=step in REPEATS), now, AGENTS[0])
            effects = party.tick(now)
            for call in effects.calls:
                party.returned(call.run(), now)
            for receiver, data in (item for item in effects.traffic if isinstance(item, Frame)):
                sent.append((step, name, receiver, bytes(data)))
                arriving[step + 1, receiver].append((name, data))
    return sent, parties[ASKER].take_answers() if ASKER in live else messages(sent, AGENTS[0], Answer)


def messages(frames, sender, kind):
    bodies = [
        data[HEADER.size :] for _, name, _, data in frames if name == sender and HEADER.unpack_from(data)[2] == WHOLE
    ]
    return [message for message in map(decode, bodies) if isinstance(message, kind)]


def recording(version):
    return msgpack.unpackb(gzip.decompress((FOLDER / f"protocol-{version}.msgpack.gz").read_bytes()))


@pytest.mark.parametrize("version", [version for version in SPOKEN if version < PROTOCOL_VERSION or RECORDED.exists()])
class TestEachVersion:
    @pytest.mark.parametrize("party", [ASKER, AGENTS[0]], ids=["asker", "opener"])
    def test_the_answers_are_right(self, version, party):
        _, answers = run([party], recording(version))
        status, inspection, _, *fusions = (open_parcel(a.outcome, QUESTIONS[a.job][0].outcome) for a in answers)
        assert list(status.tree.members) == sorted(inspection.sites) == AGENTS
        means, stds = np.array([Line(number).predict(X) for number in range(3)]).transpose(1, 0, 2)
        expected = [np.average(means, 0, stds**-2)] * (1 if version == 2 else 1 + len(REPEATS))
        np.testing.assert_allclose([fusion.said.mean for fusion in fusions], expected)

    @pytest.mark.parametrize("member", AGENTS)
    def test_a_member_sends_the_same_terms(self, version, member):
        sent, _ = run([member], frames := recording(version))
        assert {HEADER.unpack_from(data)[0] for step, *_, data in sent if step > 110} == {version}
        terms, recorded = messages(sent, member, Term), messages(frames, member, Term)
        assert recorded and [term[:3] for term in terms] == [term[:3] for term in recorded]
        if recorded[-1].values is not None:  # in protocol 3, the opener sends no total of a prediction
            np.testing.assert_allclose(terms[-1].values, recorded[-1].values)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with RECORDED.open("xb") as file:
        file.write(gzip.compress(msgpack.packb(run([*AGENTS, ASKER])[0]), mtime=0))

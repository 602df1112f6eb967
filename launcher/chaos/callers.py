"""The ways in which `chaos` asks for predictions: as an asker, and through a gateway."""

import io
import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import pandas as pd
import urllib3

from peerfuse.agents.config.roster import Roster
from peerfuse.client.session import Asked, Session
from peerfuse.errors import NoQuorum, OutOfTime, PeerfuseError
from peerfuse.experts.site import LoadedSite
from peerfuse.jobs.predict.ask import fuse
from peerfuse.jobs.predict.result import Result
from peerfuse.launcher.chaos.check import (
    Case,
    FromBallots,
    FromModels,
    Reference,
    Said,
    judge_answer,
    judge_case,
    question_of,
    subsets,
)
from peerfuse.launcher.chaos.summary import Answer, Judged, NoGateway
from peerfuse.tables.files.read import Table
from peerfuse.tables.files.write import csv_bytes

BATCHES = 3  # asked in turn, so that an answer to an earlier job can't pass for the right one
BATCH_ROWS = 16
GATEWAY_PATIENCE = 6  # peer time-outs. A gateway that is paused or cut off never closes the connection


class Caller(Protocol):
    @property
    def through(self) -> str | None:
        """The gateway that it asks, if any."""

    @property
    def jobs(self) -> Sequence[str]:
        """A name for each of the questions that it puts in turn."""

    def ask(self, turn: int) -> Answer: ...


class Predictions:
    through = None

    def __init__(
        self, session: Session, table: Table, rule: str | None, sites: Mapping[str, LoadedSite] | None
    ) -> None:
        """Without the `sites` themselves, answers are checked against the votes that they give now."""
        self._session, self.roster, self.table = session, session.roster, table
        asked = Asked.of(table)
        starts = range(0, min(len(asked.rows), BATCHES * BATCH_ROWS), BATCH_ROWS)
        self.spans = [slice(start, start + BATCH_ROWS) for start in starts]
        self._batches = [session.select(asked._replace(rows=asked.rows.take(span))) for span in self.spans]
        self.jobs = ["predict"] * len(self._batches)

        self.rule = rule or (self.roster.rule if sites else "mean")
        self.reference: Reference = (
            FromModels(sites, self.roster, self._batches) if sites else FromBallots(session, self._batches, self.rule)
        )

    def ask(self, turn: int) -> Answer:
        replies = fuse(self._session, Asked(self._batches[turn]), self.rule)

        def check(maybe_wrong: Collection[str]) -> Judged:
            result = Result(replies, self.roster.masked)
            verdict = judge_answer(self.reference, self.roster, turn, replies, maybe_wrong)
            return Judged(verdict, result.contributors, list(result.missing))

        return check


class Gateway(NamedTuple):
    name: str
    url: str
    token: str


class OverHttp:
    """The same questions, checked against the same reference."""

    def __init__(self, gateway: Gateway, direct: Predictions) -> None:
        self.through, self.jobs = gateway.name, ["predict over HTTP"] * len(direct.jobs)
        self._reference, self._roster = direct.reference, direct.roster
        self._bodies = [csv_bytes(direct.table.frame.iloc[span]) for span in direct.spans]
        self._post = partial(
            urllib3.request,
            "POST",
            f"{gateway.url}/predict?rule={direct.rule}",
            headers={"Authorization": f"Bearer {gateway.token}", "Content-Type": "text/csv", "Connection": "close"},
            retries=False,
            timeout=urllib3.Timeout(connect=1, read=GATEWAY_PATIENCE * direct.roster.peer_timeout),
        )

    def ask(self, turn: int) -> Answer:
        try:
            response = self._post(body=self._bodies[turn])
        except urllib3.exceptions.ReadTimeoutError:
            raise OutOfTime("the gateway gave no answer") from None
        except urllib3.exceptions.HTTPError:
            raise NoGateway("the gateway can't be reached") from None
        if response.status != 200:
            raise {503: NoQuorum, 504: OutOfTime}.get(response.status, PeerfuseError)(response.json()["error"])
        return partial(_judge_response, self._reference, self._roster, turn, response)


def _judge_response(
    reference: Reference, roster: Roster, batch: int, response: urllib3.BaseHTTPResponse, maybe_wrong: Collection[str]
) -> Judged:
    rule, voters, missing = (
        json.loads(response.headers.get(f"Peerfuse-{name}", "[]")) for name in ("Rule", "Contributors", "Missing")
    )
    frame = pd.read_csv(io.BytesIO(response.data), float_precision="round_trip")
    classes = tuple(name.removeprefix("p_") for name in frame if name.startswith("p_"))
    columns = [f"p_{name}" for name in classes] or ["prediction", "std", "lower", "upper"]
    said = Said(frame[columns].to_numpy(float), frame["voters"].to_numpy())

    for silent in subsets(missing):  # a gateway doesn't tell which of the missing were members that gave no vote
        members = tuple(sorted([*voters, *silent]))
        case = Case(question_of(roster, rule, classes), batch, (0, len(frame)), members, tuple(voters))
        if (verdict := judge_case(reference, case, said, maybe_wrong)).right:
            break
    return Judged(verdict, voters, missing)

"""`Swarm.ensemble`"""

from typing import TYPE_CHECKING

from peerfuse.client.connection import Route
from peerfuse.client.hand_over import completed
from peerfuse.client.session import Session
from peerfuse.experts.onnx.model import require_onnx
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.jobs.ensemble.job import ENSEMBLE, VISIT

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


def ensemble(session: Session, server: str | None) -> "FusedModel":
    require_onnx()
    job = VISIT if server else ENSEMBLE
    collected, report = session.connection.ask(job, NoOptions(), Route(server, only=bool(server)))
    return completed(session, collected.model, report.missing)

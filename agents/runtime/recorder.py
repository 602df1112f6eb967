"""Where a node's reports go: to the log as audit lines, and to the metrics."""

import logging
from typing import TYPE_CHECKING

from peerfuse.agents.protocol.audit import Audit
from peerfuse.agents.protocol.messages import Answer

if TYPE_CHECKING:
    from peerfuse.agents.runtime.metrics import Metrics

log = logging.getLogger("peerfuse")


class Recorder:
    def __init__(self) -> None:
        self.metrics: Metrics | None = None

    def audit(self, audit: Audit) -> None:
        """The first line is written before anything leaves the site, so that a crash can't hide a job."""
        via, _, _ = audit.attempt
        fields = {"id": audit.id, "asker": audit.asker, "via": via, "job": audit.job, "rows": audit.rows}
        text = f"job {fields['id']}: {audit.asker!r} asked for {audit.job} on {audit.rows} rows, via {via}; "
        if audit.outcome is None:
            text += f"refused: {audit.refusal}" if audit.refusal else "taking part"
        else:
            fields |= {"outcome": audit.outcome, "seconds": round(audit.seconds, 4), "bytes": audit.bytes}
            text += f"{audit.outcome}, after {audit.seconds:.3f} s and {audit.bytes} bytes"
            if self.metrics:
                self.metrics.audit(audit)
        log.info("%s", text, extra={"fields": fields})

    def answered(self, job: str, answer: Answer, seconds: float) -> None:
        if self.metrics:
            self.metrics.answered(job, answer, seconds)

"""Where a node's reports go: to the record of disclosures, to the log as audit lines, and to the metrics."""

import logging
from typing import TYPE_CHECKING, Any

from peerfuse.agents.config.setup import Setup
from peerfuse.agents.process.disclosures import Disclosure, Record, record_path
from peerfuse.agents.protocol.effects import Audit, Unrecorded
from peerfuse.agents.protocol.messages import Answer
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.job import Job

if TYPE_CHECKING:
    from peerfuse.agents.process.metrics import Metrics

log = logging.getLogger("peerfuse")


class Recorder:
    def __init__(self) -> None:
        self.metrics: Metrics | None = None
        self._record: Record | None = None
        self._must_record = self._is_failing = False

    def adopt(self, setup: Setup) -> None:
        """Raises InputError, and changes nothing, if the site must keep a record and can't."""
        path = record_path(setup.site.state_dir, setup.site.name)
        record = None if setup.records == "never" else Record(path)
        if record and self._record and self._record.path == path:
            record = self._record
        elif record and setup.records == "always":
            try:
                record.open()
            except OSError as error:
                raise InputError(
                    f"can't write {path}: {error.strerror}; set `state_dir` to a folder of its own"
                ) from None
        if self._record and self._record is not record:
            self._record.close()
        self._record, self._must_record = record, setup.records == "always"

    def audit(self, audit: Audit) -> None:
        """The first line is written before anything leaves the site, so that a crash can't hide a job."""
        if audit.outcome is None:
            self._enter(audit)
        elif self.metrics:
            self.metrics.audit(audit)
        if log.isEnabledFor(logging.INFO):
            _log(audit)

    def amend(self, before: Audit, audit: Audit) -> None:
        self._enter(audit, before)

    def answered(self, job: Job[Any, Any], answer: Answer, seconds: float) -> None:
        if self.metrics:
            self.metrics.answered(job, answer, seconds)

    def _enter(self, audit: Audit, before: Audit | None = None) -> None:
        if self._record is None:
            return
        try:
            self._record.enter(_disclosure(audit), before and _disclosure(before))
        except OSError as error:
            if not self._is_failing:
                log.error("can't write %s: %s; check `state_dir`", self._record.path, error.strerror or error)
            self._is_failing = True
            if self._must_record and not audit.refusal:
                raise Unrecorded("it can't write its record of disclosures; check its `state_dir`") from None
        else:
            self._is_failing = False


def _disclosure(audit: Audit) -> Disclosure:
    rows = 0 if audit.refusal else audit.rows
    return Disclosure(audit.asker, audit.job, audit.what, audit.purpose, rows, audit.own_rows, audit.epsilon)


def _log(audit: Audit) -> None:
    via, _, _ = audit.attempt
    fields: dict[str, object] = {"id": audit.id, "asker": audit.asker, "via": via, "job": audit.job, "rows": audit.rows}
    text = f"job {fields['id']}: {audit.job} for {audit.asker}"
    text += f" on {audit.rows} rows" * bool(audit.rows) + f", via {via}; "
    if audit.outcome is None:
        text += f"refused: {audit.refusal}" if audit.refusal else "taking part"
    else:
        fields |= {"outcome": audit.outcome, "seconds": round(audit.seconds, 4), "bytes": audit.bytes}
        text += f"{audit.outcome}, after {audit.seconds:.3f} s and {audit.bytes} bytes"
        if audit.own_rows:
            fields |= {"own_rows": audit.own_rows, "what": audit.what}
            text += f"; from {audit.own_rows} of the site's rows: {audit.what}"
        if audit.purpose:
            fields["purpose"] = audit.purpose
            text += f"; purpose: {audit.purpose}"
        if audit.epsilon:
            fields["epsilon"] = round(audit.epsilon, 4)
            text += f"; it cost epsilon {audit.epsilon:.4g}"
    log.info("%s", text, extra={"fields": fields})

"""`Swarm.distill` over a swarm in memory."""

import secrets
from types import SimpleNamespace

from peerfuse.client.distillation import Distillation
from peerfuse.client.distilled_models import Request, make_model
from peerfuse.client.estimator import as_estimator
from peerfuse.fusion.distill.sources import Teaching
from peerfuse.tables.rows import Rows


class Direct:
    """In place of a connection. `before_job` may change the swarm."""

    def __init__(self, swarm, before_job=None):
        self.swarm, self.before_job = swarm, before_job

    def ask(self, job, options, route):
        if self.before_job:
            self.before_job(job, options)
        return self.swarm.ask(job, options), SimpleNamespace(members=sorted(self.swarm.sites), missing={})


def distil(swarm, surrogate="auto", probes=None, use_labels=False, before_job=None, **request):
    rows = None if probes is None else Rows.of(probes)
    teaching = Teaching(rows=rows, use_labels=use_labels, run=secrets.token_hex())
    distillation = Distillation(Direct(swarm, before_job), None, teaching)
    return as_estimator(make_model(distillation, Request(surrogate, **request), swarm.facts, 120))

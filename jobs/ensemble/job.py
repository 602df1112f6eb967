"""The jobs that collect the sites' models: all at once, or a visit at a time to a site that keeps them."""

from dataclasses import replace

import numpy as np

from peerfuse._types import Frozen
from peerfuse.errors import InputError, NoQuorum
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.onnx.export import export, holds_rows
from peerfuse.experts.onnx.sandbox import Sandbox
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job, Masks, NoOptions
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, decide, gather, gather_or_absent, query
from peerfuse.jobs.ensemble.model import Ensemble, Signature, SiteGraph, SiteScores
from peerfuse.jobs.ensemble.server import Consent, kept_at

CHECKED_ROWS, SCORED_ROWS = 200, 2000
NOT_FOR_THIS_ASKER = "at its last visit, it didn't allow this asker its model"


class Collected(Frozen):
    model: Stored


def ensemble(me: Seat, facts: Facts, options: NoOptions) -> Method[Collected | None]:
    offered, missing = yield from gather_or_absent(SiteGraph, _own_graph(me))
    if len(offered) < me.needed:
        raise NoQuorum(f"{len(offered)} of the {me.needed} sites needed could hand over a model", missing)
    scores = yield from _score_everywhere(me, offered)
    if not me.opens:
        return None

    whole = Ensemble()
    whole.add(offered, scores)
    return Collected(model=whole.stored().described(missing=missing, text_labels=facts.task.text_labels))


def visit(me: Seat, facts: Facts, options: NoOptions) -> Method[Collected | None]:
    """The opener is the fusion server: it adds whoever is connected to the ensemble that it keeps on disk.

    The asker gets only the models whose sites allow it that, as each last said.
    """
    if me.opens and me.refusal:
        raise InputError(f"site {me.name} can't be the server: {me.refusal}")
    consents = yield from gather(Consent, None if me.granted is None else Consent.of(me.granted))
    kept = (yield from compute(lambda: _heed(me.site, consents))) if me.opens else None
    offered, missing = yield from gather_or_absent(SiteGraph, _own_graph(me))
    graphs = (yield from decide(me, dict[str, SiteGraph], kept)) | offered
    if not graphs:
        raise NoQuorum("the server has no model for this asker, and no site offers one", missing)
    scores = yield from _score_everywhere(me, graphs)
    if not me.opens:
        return None

    def add() -> Stored:
        with kept_at(me.site) as state:
            state.add(offered, scores)
            state.heed(consents)  # again, since a server that had no model kept no file
        given = state.part_for(me.site.asker.identity)
        withheld = dict.fromkeys(state.whole.graphs.keys() - given.graphs.keys(), NOT_FOR_THIS_ASKER)
        return given.stored().described(missing=withheld | missing, text_labels=facts.task.text_labels)

    return Collected(model=(yield from compute(add)))


def _heed(server: LoadedSite, consents: dict[str, Consent]) -> dict[str, SiteGraph]:
    """The kept models that this asker may have, once those that were withdrawn are gone."""
    with kept_at(server) as state:
        state.heed(consents)
    return state.part_for(server.asker.identity).graphs


def _own_graph(me: Seat) -> Method[SiteGraph]:
    expert, data = me.expert, me.holdout or me.train
    if expert.kind == "untrained":
        raise ModelFailure("it has no fitted model")
    if holds_rows(expert.model) and not me.allows("share_rows"):
        raise ModelFailure("its model holds training rows, and it doesn't allow share_rows")
    rows = data.thinned(CHECKED_ROWS).rows if data else expert.sample
    if rows is None:
        raise ModelFailure("it has no holdout_data or train_data to check the converted model on")

    try:
        columns = rows.flattened().names
    except InputError as error:
        raise ModelFailure(str(error)) from None

    converted = yield from query(lambda: export(expert, rows))
    signature = Signature(columns=columns, named=expert.inputs.columns is not None, classes=expert.classes)
    return SiteGraph(data=np.frombuffer(converted, np.uint8), signature=signature, holds_rows=holds_rows(expert.model))


def _score_everywhere(me: Seat, graphs: dict[str, SiteGraph]) -> Method[dict[str, SiteScores]]:
    return (yield from gather(SiteScores, (yield from compute(lambda: _score(me, graphs)))))


def _score(me: Seat, graphs: dict[str, SiteGraph]) -> SiteScores | None:
    """On the holdout, or else on the training rows, where the site's own model has no right to a score."""
    data = me.holdout or me.train
    if data is None or data.y is None:
        return None
    data = data.thinned(SCORED_ROWS)
    assert data.y is not None

    scores: SiteScores = {}
    sandbox = Sandbox()
    for name, graph in graphs.items():
        takes = graph.signature
        trained_on_these = name == me.name and not me.holdout
        if trained_on_these or (takes.named and not data.rows.has(takes.columns)):
            continue
        try:
            vote = graph.vote(sandbox, data.rows)
        except ModelFailure:
            scores[name] = None
            continue
        said, truth = vote.values[vote.ok], data.y[vote.ok]
        if not me.gate.is_enough(data.people, vote.ok):
            continue
        if takes.classes:
            scores[name] = float(np.mean(np.array(takes.classes)[said.argmax(axis=1)] == truth))
        else:
            scores[name] = float(np.mean((said[:, 0] - truth) ** 2))
    sandbox.close()
    return scores


ENSEMBLE = Job(
    "ensemble",
    NoOptions,
    Collected,
    permission="ensemble",
    masks=Masks("refused", "an ensemble of the sites' models"),
    method=ensemble,
    slow_import="onnx",
)
VISIT = replace(ENSEMBLE, name="visit", method=visit, needs_quorum=False)

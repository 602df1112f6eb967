"""The jobs that collect the sites' models: all at once, or a visit at a time to a site that keeps them."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np

from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.export import export, holds_rows
from peerfuse.experts.sandbox import Sandbox
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.ensemble.model import Ensemble, Graph, Signature, SiteScores
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import Stored, damaged
from peerfuse.fusion.runtime.job import Job, Masks, NoOptions
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, decide, gather, gather_or_absent, query
from peerfuse.fusion.tasks import has_text_labels

CHECKED_ROWS, SCORED_ROWS = 200, 2000
_STATE_LOCK = threading.Lock()


class Collected(Frozen):
    model: Stored


def ensemble(me: Seat, facts: Facts, options: NoOptions) -> Method[Collected | None]:
    offered, missing = yield from gather_or_absent(Graph, _own_graph(me))
    me.require_quorum(missing)
    scores = yield from _score_everywhere(me, offered)
    if not me.opens:
        return None

    whole = Ensemble()
    whole.add(offered, scores)
    return Collected(model=whole.stored().described(missing=missing, text_labels=has_text_labels(facts.task)))


def visit(me: Seat, facts: Facts, options: NoOptions) -> Method[Collected | None]:
    """The opener is the fusion server: it adds whoever is connected to the ensemble that it keeps on disk."""
    kept = None
    if me.opens:
        if me.refusal:
            raise InputError(f"site {me.name} can't be the server: {me.refusal}")
        kept = (yield from compute(lambda: _read_state(me.site))).graphs
    offered, missing = yield from gather_or_absent(Graph, _own_graph(me))
    graphs = (yield from decide(me, dict[str, Graph], kept)) | offered
    if not graphs:
        me.require_quorum(missing)
    scores = yield from _score_everywhere(me, graphs)
    if not me.opens:
        return None

    stored = yield from compute(lambda: _add_to_state(me.site, offered, scores))
    return Collected(model=stored.described(missing=missing, text_labels=has_text_labels(facts.task)))


def _own_graph(me: Seat) -> Method[Graph]:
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
    return Graph(data=np.frombuffer(converted, np.uint8), signature=signature)


def _score_everywhere(me: Seat, graphs: dict[str, Graph]) -> Method[dict[str, SiteScores]]:
    return (yield from gather(SiteScores, (yield from compute(lambda: _score(me, graphs)))))


def _score(me: Seat, graphs: dict[str, Graph]) -> SiteScores | None:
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
        if len(truth) and takes.classes:
            scores[name] = float(np.mean(np.array(takes.classes)[said.argmax(axis=1)] == truth))
        elif len(truth):
            scores[name] = float(np.mean((said[:, 0] - truth) ** 2))
    sandbox.close()
    return scores


def _state_path(site: LoadedSite) -> Path:
    return site.state_dir / f"ensemble-{site.name}.npz"


def _read_state(site: LoadedSite) -> Ensemble:
    path = _state_path(site)
    if not path.exists():
        return Ensemble()
    stored = Stored.read(path)
    try:
        return Ensemble.of(stored)
    except (KeyError, ValueError):
        raise damaged(path) from None


def _add_to_state(site: LoadedSite, offered: dict[str, Graph], scores: dict[str, SiteScores]) -> Stored:
    with _STATE_LOCK:  # read again: another visit may have ended meanwhile
        whole = _read_state(site)
        whole.add(offered, scores)
        stored = whole.stored()
        site.state_dir.mkdir(parents=True, exist_ok=True)
        stored.save(_state_path(site))
    return stored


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

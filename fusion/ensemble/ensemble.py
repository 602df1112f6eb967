"""Verma et al. §5, first algorithm: an ensemble of the sites' models, weighted by how they score at every site."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.export import export, holds_rows
from peerfuse.experts.sandbox import Sandbox
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.ensemble.model import Ensemble, Member
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import Stored, damaged
from peerfuse.fusion.runtime.steps import Method, Seat, compute, gather, query

SCORED_ROWS = 2000
_STATE_LOCK = threading.Lock()


class EnsembleOptions(Frozen):
    pass


def ensemble(me: Seat, facts: Facts, job: EnsembleOptions, server: bool = False) -> Method[dict[str, Any]]:
    """With `server`, the opener is the fusion server: it adds this visit to the ensemble that it keeps on disk."""
    me.refuse_masks("an ensemble of the sites' models")
    serving = server and me.opens
    if serving and me.refusal:
        raise InputError(f"site {me.name} can't be the server: {me.refusal}")
    kept = (yield from compute(lambda: _read_state(me.site))) if serving else Ensemble()
    try:
        if me.refusal:
            raise ModelFailure(me.refusal)
        note: dict[str, Any] = {"member": (yield from query(lambda: _own_member(me.site))).model_dump()}
    except ModelFailure as failure:
        note = {"failed": str(failure)}
    notes = yield from gather(note | {"kept": {name: member.model_dump() for name, member in kept.members.items()}})
    missing = {name: str(note["failed"]) for name, note in notes.items() if "failed" in note}
    offered = {name: Member(**note["member"]) for name, note in notes.items() if "member" in note}
    members = {name: Member(**entry) for name, entry in notes[me.opener]["kept"].items()} | offered
    if not (server and members):
        me.require_quorum(missing)
    scores = yield from gather(None if me.refusal else (yield from compute(lambda: _score(me.site, members))))
    if not me.opens:
        return {}

    def finish() -> Stored:
        with _STATE_LOCK:  # read again: another visit may have ended meanwhile
            whole = _read_state(me.site) if serving else Ensemble()
            whole.add(offered, scores)
            stored = whole.stored()
            if serving:
                _state_path(me.site).parent.mkdir(parents=True, exist_ok=True)
                stored.save(_state_path(me.site))
        return stored

    return {"model": (yield from compute(finish)).described(missing=missing).model_dump(), "visited": list(offered)}


def _state_path(site: LoadedSite) -> Path:
    return site.state_dir / f"ensemble-{site.name}.npz"


def _read_state(site: LoadedSite) -> Ensemble:
    if not (path := _state_path(site)).exists():
        return Ensemble()
    try:
        return Ensemble.of(Stored.read(path))
    except (KeyError, TypeError):
        raise damaged(path) from None


def _own_member(site: LoadedSite) -> Member:
    expert, data = site.expert, site.holdout or site.train
    if holds_rows(expert.model) and "share_rows" not in site.allow:
        raise ModelFailure("its model holds training rows, and it doesn't allow share_rows")
    if (rows := data.thinned(200).rows if data else expert.sample) is None:
        raise ModelFailure("it has no holdout_data or train_data to check the converted model on")
    graph = np.frombuffer(export(expert, rows), np.uint8)
    return Member(graph=graph, columns=rows.names, named=expert.inputs.columns is not None, classes=expert.classes)


def _score(site: LoadedSite, members: dict[str, Member]) -> dict[str, float | None] | None:
    """On the holdout, or else on the training rows, where the site's own model has no right to a score."""
    data = site.holdout or site.train
    if data is None or (y := (data := data.thinned(SCORED_ROWS)).y) is None:
        return None
    scores: dict[str, float | None] = {}
    sandbox = Sandbox()
    for name, member in members.items():
        if (name == site.name and not site.holdout) or (
            member.named and not set(member.columns) <= set(data.rows.names)
        ):
            continue
        try:
            vote = member.vote(sandbox, data.rows)
            if not vote.ok.any():
                continue
            said, truth = vote.values[vote.ok], y[vote.ok]
            each = (
                np.array(member.classes)[said.argmax(axis=1)] == truth if member.classes else (said[:, 0] - truth) ** 2
            )
            scores[name] = float(np.mean(each))
        except ModelFailure:
            scores[name] = None
    sandbox.close()
    return scores

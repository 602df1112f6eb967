"""`Swarm.distill`"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from peerfuse.agents.config.settings import check_settings
from peerfuse.client.connection import Route
from peerfuse.client.hand_over import completed
from peerfuse.client.lineup import Lineup
from peerfuse.client.long_work.long_job import LongJob
from peerfuse.client.long_work.stages import Progress
from peerfuse.client.session import Asked, Session, check_choice
from peerfuse.errors import InputError, warn
from peerfuse.experts.encoders.mark import Encoding, agreed_encoding
from peerfuse.experts.privacy import DELTA
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.rules.table import AUTO, check_rule
from peerfuse.fusion.runtime.model_file import Stored, bundled
from peerfuse.fusion.runtime.seat import MASKED_QUORUM
from peerfuse.fusion.survey.versions import versions_of
from peerfuse.jobs.distill.kernel.job import DISTILL, KernelOptions, Solver
from peerfuse.jobs.distill.private.ask import PrivateForest, check_guarantee
from peerfuse.jobs.distill.private.public import Knowledge, settle_public
from peerfuse.jobs.distill.run import Distillation, Estimate, Request, without
from peerfuse.jobs.distill.samples import MAX_ROWS, DistillOptions, Family
from peerfuse.jobs.distill.surrogates import SURROGATES, make_model
from peerfuse.jobs.distill.verdict import Provenance
from peerfuse.tables.names import label, match_names
from peerfuse.tables.rows import Rows
from peerfuse.topology.summation import Schedule

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel

COLUMNS_NAMED = 8
OTHER_FAMILY_NAMES = {"linear": "gaussian", "logistic": "binomial"}


def distill(session: Session, probes: Any, **keywords: Any) -> "FusedModel":
    """Several targets get a model each, one after another, which are then one file."""
    if not session.roster.has_several_targets:
        return _distill(session, probes, **keywords)
    if keywords["epsilon"] is not None:
        raise InputError("a private model is for one target, but the swarm has several; run a swarm for that one")
    from peerfuse.client.estimator import as_estimator  # scikit-learn is slow to import

    each = session.for_each_target(lambda own: _distill(own, probes, **keywords).stored)
    return as_estimator(bundled(each), encoder=session.encoder)


def _distill(
    session: Session,
    probes: Any,
    *,
    surrogate: str,
    solver: str,
    use_labels: bool,
    family: str | None,
    site_effects: bool,
    positive: object,
    epsilon: float | None,
    delta: float | None,
    rule: str | None,
    iterations: int,
    schedule: str | None,
    seed: int,
    via: str | None,
    progress: Progress | None,
    on_estimate: Callable[[Estimate], None] | None,
    checkpoint: str | Path | None = None,
) -> "FusedModel":
    schedule = schedule or ("rounds" if solver == "colbi" else "once")
    family = OTHER_FAMILY_NAMES.get(family or "", family or "auto")
    check_choice("surrogate", surrogate, Literal[tuple(SURROGATES)])
    check_choice("solver", solver, Solver)
    check_choice("family", family, Family)
    check_choice("schedule", schedule, Schedule)
    check_rule(rule or AUTO)

    if solver == "colbi" and surrogate == "auto":
        surrogate = "kernel"
    event = None if positive is None else label(positive)
    request = Request(
        surrogate,
        cast(Family, family),
        site_effects,
        progress,
        on_estimate,
        event,
        Path(checkpoint) if checkpoint else None,
    )
    if epsilon is not None:
        _check_private(request, solver, use_labels, rule)
    _check_together(request, solver, use_labels, probes is not None)

    settings = {"solver": solver, "use_labels": use_labels, "iterations": iterations, "seed": seed}
    options = check_settings(KernelOptions, {**settings, "rule": rule or session.roster.rule}, "distill")
    if epsilon is not None:
        route = Route(via, schedule=cast(Schedule, schedule), masked=True)
        return _privately(session, probes, route, request, epsilon, DELTA if delta is None else delta, options.seed)
    if delta is not None:
        raise InputError("`delta` does nothing by itself; set `epsilon` too")

    lineup = session.lineup(via, fresh=True)
    if probes is not None or not use_labels:
        lineup.require_fitted()
    if probes is not None:
        options = options.model_copy(update={"rows": session.select(_probe_table(probes), via)})
    texts = _usable_texts(lineup, options.probe_columns, surrogate)
    encoding = _usable_encoding(lineup, texts, probes is not None, surrogate)
    if encoding and encoding.encoder.takes == "images":
        texts = encoding.columns

    masked = session.local and DISTILL.masks_for(options).stance == "required"
    if masked and len(session.roster.agents) < MASKED_QUORUM:
        raise InputError("the sites' own rows are used only under masks, which need three agents; give probes")
    route = Route(via, schedule=cast(Schedule, schedule), masked=masked)
    if solver == "colbi":
        return _by_colbi(session, options.model_copy(update={"surrogate": surrogate}), route)

    lineup, job = session.lineup(via), LongJob(session)
    if request.checkpoint:
        chosen = [options, surrogate, family, site_effects, event]
        job.keep_in(request.checkpoint, chosen, versions_of(lineup.profiles))
    shared = DistillOptions(
        rows=options.rows,
        rule=options.rule,
        use_labels=use_labels,
        texts=texts,
        encoding=encoding,
        seed=options.seed,
        run=job.run,
    )
    run = Distillation(job, route, shared, request, lineup.facts, lineup.profiles, session.roster.deadline, job.clock)
    stored = make_model(run)
    stored = _with_traffic(stored, run.sums, run.sent_bytes)
    if job.changed:
        stored = stored.described(details={**stored.info.details, "changed": job.changed})
    if encoding and set(encoding.columns) <= set(stored.info.columns):
        stored = stored.described(details={**stored.info.details, "encoding": encoding.model_dump(mode="json")})
    if probes is None:
        stored = without(stored, _unused_columns(lineup, stored.info.columns))
    _warn_of_shortcomings(stored, surrogate)
    return completed(session, stored, run.absent, lost=run.absent)


def _check_together(request: Request, solver: str, use_labels: bool, has_probes: bool) -> None:
    name, takes = request.surrogate, SURROGATES[request.surrogate].takes
    if "probes" not in takes and (has_probes or not use_labels):
        raise InputError(f"a {name} is fitted to the sites' labels alone; set use_labels, and give no probes")
    given = {
        "solver": solver != "auto",
        "family": request.family != "auto",
        "site_effects": request.site_effects,
        "positive": request.positive is not None,
    }
    for keyword, is_given in given.items():
        if is_given and keyword not in takes:
            takers = ", ".join(other for other, surrogate in SURROGATES.items() if keyword in surrogate.takes)
            raise InputError(f"`{keyword}` is for the surrogate {takers}, not for {name}")


def _check_private(request: Request, solver: str, use_labels: bool, rule: str | None) -> None:
    if not use_labels or rule:
        raise InputError(
            "a private model learns from labels alone, as each site's model depends on all its rows; "
            "with `epsilon`, set use_labels (--use-labels) and no rule"
        )
    if request.surrogate not in ("auto", "forest") or solver != "auto" or request.family != "auto":
        raise InputError("`epsilon` makes a forest of its own kind; leave out `surrogate`, `solver` and `family`")


def _privately(
    session: Session, probes: Any, route: Route, request: Request, epsilon: float, delta: float, seed: int
) -> "FusedModel":
    """It asks for no survey, and goes by none."""
    roster = session.roster
    check_guarantee(epsilon, delta)
    if len(roster.agents) < MASKED_QUORUM:
        raise InputError("a private model is made under masks, which need three agents or more")
    known = Knowledge(roster.columns, roster.target, roster.classes, roster.target_range)
    public, unused = settle_public(known, None if probes is None else _public_probes(probes), seed)

    job = LongJob(session)
    if request.checkpoint:
        job.keep_in(request.checkpoint, [public, float(epsilon), float(delta), seed], versions=None)
    forest = PrivateForest(job, route, public, float(epsilon), float(delta), seed, job.run, left_out=unused)
    stored = forest.grow(request.progress, request.on_estimate)
    stored = _with_traffic(stored, forest.sums, forest.sent_bytes)
    _warn_of_shortcomings(stored, "forest")
    return completed(session, stored, {}, lost=stored.info.missing)


def _with_traffic(stored: Stored, sums: int, sent_bytes: int) -> Stored:
    return stored.described(details={**stored.info.details, "sent": {"sums": sums, "bytes": sent_bytes}})


def _probe_table(probes: Any) -> Asked:
    asked = Asked.of(probes, "probes; give some rows, or none at all to use the sites' own")
    if asked.rows.shape:
        raise InputError(
            f"probes are a table, but these are images or other arrays, of {asked.rows.shape}; "
            "leave them out, and give the sites an `encoder` and their own images as train_data"
        )
    return asked._replace(rows=Labelled(asked.rows, None).thinned(MAX_ROWS).rows)


def _public_probes(probes: Any) -> Rows:
    rows, _, spare = _probe_table(probes)
    return rows.select([name for name in rows.names if name not in spare and not name.startswith("Unnamed: ")])


def _usable_texts(lineup: Lineup, probe_columns: tuple[str, ...], surrogate: str) -> tuple[str, ...]:
    """The columns of free text that the probes have, or else all sites' rows, if the surrogate can use them."""
    profiles = [own for own in lineup.profiles.values() if probe_columns or own.pools_train]
    each = [[name for name in own.texts if name not in own.measurable] for own in profiles]
    free = list(dict.fromkeys(name for own in each for name in own))
    if probe_columns:
        texts = list(match_names(probe_columns, free))
        others = set(probe_columns) - set(texts)
    else:
        texts = [name for name in free if all(name in own.texts for own in profiles)]
        others = set(lineup.facts.columns)

    if "texts" in SURROGATES[surrogate].takes:
        return tuple(texts)
    if texts and not others:
        raise InputError(f"the column {texts[0]!r} is free text, which a {surrogate} can't use; choose penalised")
    return ()


def _usable_encoding(lineup: Lineup, texts: tuple[str, ...], has_probes: bool, surrogate: str) -> Encoding | None:
    """That of all sites that may have rows to encode: for their images, or for those `texts` that it reads."""
    profiles = {name: own for name, own in lineup.profiles.items() if has_probes or own.pools_train or own.has_holdout}
    if "texts" not in SURROGATES[surrogate].takes:
        if any(own.encoding and own.encoding.encoder.takes == "images" for own in profiles.values()):
            raise InputError(f"the rows are images, which a {surrogate} can't use; choose penalised")
        return None
    encoding, disagreement = agreed_encoding({name: own.encoding for name, own in profiles.items()})
    if disagreement:
        raise InputError(disagreement)
    if encoding is None or encoding.encoder.takes == "images":
        return encoding
    columns = tuple(match_names(texts, encoding.columns))
    return encoding.model_copy(update={"columns": columns}) if columns else None


def _unused_columns(lineup: Lineup, of_the_model: tuple[str, ...]) -> dict[str, str]:
    """Those that some site has, and why a model of the sites' own rows does without them."""
    names = sorted({name for own in lineup.profiles.values() if own.has_train for name in own.columns or ()})
    used = match_names(names, [*lineup.facts.columns, *of_the_model])
    unused = [name for name in names if name not in used]
    listed = ", ".join(unused[:COLUMNS_NAMED]) + (" and more" if len(unused) > COLUMNS_NAMED else "")
    return (
        {f"the columns {listed}": "they are free text that it has no use for, or not every site has them"}
        if unused
        else {}
    )


def _by_colbi(session: Session, options: KernelOptions, route: Route) -> "FusedModel":
    distilled, report = session.connection.ask(DISTILL, options, route)
    assert distilled.trace is not None
    trace = {name: distilled.trace[..., slot] for slot, name in enumerate(report.members)}
    return completed(session, distilled.model, report.missing, trace)


def _warn_of_shortcomings(stored: Stored, surrogate: str) -> None:
    origin = stored.details(Provenance)
    for what, why in origin.left_out.items():
        warn(f"the model does without {what}: {why}")

    contest = origin.beside_own_models
    if contest and contest.worse and surrogate in ("auto", "forest"):
        remedy = "predicting with the live swarm may do better" if origin.labels_from else "use_labels may help"
        warn(
            f"the model is worse than the sites' own models on their holdouts: its error is {contest.error:.4g}, "
            f"and theirs {contest.own_error:.4g}; {remedy}"
        )

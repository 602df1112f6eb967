"""`Swarm.distill`"""

import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, cast

from peerfuse.agents.config.settings import check_settings
from peerfuse.client.connection import Route
from peerfuse.client.distillation import Distillation
from peerfuse.client.distilled_models import Request, make_model, without
from peerfuse.client.lineup import Lineup
from peerfuse.client.made_models import completed
from peerfuse.client.private_forest import PrivateForest, check_guarantee
from peerfuse.client.session import Asked, HasSession, Session, check_choice
from peerfuse.client.stages import Progress
from peerfuse.errors import InputError, warn
from peerfuse.experts.budget import DELTA
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.distill.details import Origin
from peerfuse.fusion.distill.distill import DISTILL, DistillOptions, Solver
from peerfuse.fusion.distill.sources import MAX_ROWS, Family, Teaching
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.private.public import Knowledge, settle_public
from peerfuse.fusion.rules.table import AUTO, check_rule
from peerfuse.fusion.runtime.seat import MASKED_QUORUM
from peerfuse.tables.names import match_names
from peerfuse.tables.rows import Rows
from peerfuse.topology.summation import Schedule

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel

SurrogateName = Literal["auto", "forest", "glm", "kernel", "linear", "neural"]
COLUMNS_NAMED = 8
OTHER_FAMILY_NAMES = {"linear": "gaussian", "logistic": "binomial"}


class Distilling(HasSession):
    def distill(
        self,
        probes: Any = None,
        *,
        surrogate: str = "auto",
        solver: str = "auto",
        use_labels: bool = False,
        family: str | None = None,
        site_effects: bool = False,
        epsilon: float | None = None,
        delta: float | None = None,
        rule: str | None = None,
        iterations: int = 60,
        schedule: str | None = None,
        seed: int = 0,
        via: str | None = None,
        progress: Progress | None = None,
        on_estimate: Callable[[int], None] | None = None,
    ) -> "FusedModel":
        """Make one model from the sites' labels or their models' answers. It needs no agent.

        Args:
            probes: Unlabelled rows to imitate the swarm on. Without them, each site's own training inputs.
            surrogate: "auto" blends "forest" and "kernel", as far as the sites allow. "glm" is the exact pooled
                regression, and needs `use_labels`. There are also "linear" and "neural".
            solver: "auto", or "colbi" for the paper's iteration, which needs probes and by default fits a kernel.
            use_labels: Whether sites that allow it add their training labels.
            family: "gaussian", "binomial" or "poisson", for a glm or a forest. By default it follows the target.
            site_effects: Whether a glm gives each site an intercept of its own.
            epsilon: Makes a forest with differential privacy, from the labels of the sites that have a
                `privacy_budget`, and spends this much of it. The probes then only say what the columns may hold.
            delta: The other half of that guarantee; 1e-6 by default.
            rule: How votes at the probes are fused. By default, the swarm file's.
            iterations: Of the colbi solver.
            schedule: "once", or "rounds" for Eq. 11 as printed, which is the default for "colbi".
            seed: Fixes the random features and the candidates for splits.
            via: The agent to ask first.
            progress: Called after each stage of a forest, with the rounds grown and the rounds expected.
            on_estimate: Called before any fitting, with about how many bytes will pass between the sites.

        Returns:
            A fitted scikit-learn estimator, which `save` writes to a file and `export` to ONNX.
        """
        session = self.session
        schedule = schedule or ("rounds" if solver == "colbi" else "once")
        family = OTHER_FAMILY_NAMES.get(family or "", family or "auto")
        check_choice("surrogate", surrogate, SurrogateName)
        check_choice("solver", solver, Solver)
        check_choice("family", family, Family)
        check_choice("schedule", schedule, Schedule)
        check_rule(rule or AUTO)

        if solver == "colbi" and surrogate == "auto":
            surrogate = "kernel"
        request = Request(surrogate, cast(Family, family), site_effects, progress, on_estimate)
        if epsilon is not None:
            _check_private(request, solver, use_labels, rule)
        _check_together(request, solver, use_labels, probes is not None)

        settings = {"solver": solver, "use_labels": use_labels, "iterations": iterations, "seed": seed}
        options = check_settings(DistillOptions, {**settings, "rule": rule or session.roster.rule}, "distill")
        if epsilon is not None:
            route = Route(via, schedule=cast(Schedule, schedule), masked=True)
            return _privately(session, probes, route, request, epsilon, DELTA if delta is None else delta, options.seed)
        if delta is not None:
            raise InputError("`delta` does nothing by itself; set `epsilon` too")

        lineup = session.lineup(via, fresh=True)
        if probes is not None or not use_labels:
            lineup.require_fitted()
        if probes is not None:
            options = options.model_copy(update={"rows": _select_probes(session, probes, via)})
        elif not lineup.facts.columns and (free_text := _free_text(lineup)):
            raise _only_free_text(free_text[0])

        masked = session.local and DISTILL.masks_for(options).stance == "required"
        if masked and len(session.roster.agents) < MASKED_QUORUM:
            raise InputError("the sites' own rows are used only under masks, which need three agents; give probes")
        route = Route(via, schedule=cast(Schedule, schedule), masked=masked)
        if solver == "colbi":
            return _by_colbi(session, options.model_copy(update={"surrogate": surrogate}), route)

        teaching = Teaching(
            rows=options.rows, rule=options.rule, use_labels=use_labels, seed=options.seed, run=secrets.token_hex(16)
        )
        distillation = Distillation(session.connection, route, teaching)
        stored = make_model(distillation, request, session.lineup(via).facts, session.roster.deadline)
        stored = _with_traffic(stored, distillation.sums, distillation.sent_bytes)
        if probes is None:
            stored = without(stored, _unused_columns(lineup))
        _warn_of_shortcomings(stored, surrogate)
        return completed(session, stored, distillation.absent, lost=distillation.absent)


def _check_together(request: Request, solver: str, use_labels: bool, has_probes: bool) -> None:
    surrogate = request.surrogate
    if solver == "colbi" and surrogate in ("forest", "glm"):
        raise InputError(f"the colbi solver can't fit a {surrogate}; choose the surrogate kernel, linear or neural")
    if request.family != "auto" and surrogate not in ("auto", "forest", "glm"):
        raise InputError(f"`family` is for the surrogates auto, forest and glm, not for {surrogate}")
    if request.site_effects and surrogate != "glm":
        raise InputError("`site_effects` is for the surrogate glm")
    if surrogate == "glm" and (has_probes or not use_labels):
        raise InputError("a glm is fitted to the sites' labels alone; set use_labels, and give no probes")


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

    forest = PrivateForest(session.connection, route, public, float(epsilon), float(delta), seed, left_out=unused)
    stored = forest.grow(request.progress, request.on_estimate)
    stored = _with_traffic(stored, forest.sums, forest.sent_bytes)
    _warn_of_shortcomings(stored, "forest")
    return completed(session, stored, {}, lost=stored.info.missing)


def _with_traffic(stored: Stored, sums: int, sent_bytes: int) -> Stored:
    return stored.described(details={**stored.info.details, "sent": {"sums": sums, "bytes": sent_bytes}})


def _probe_table(probes: Any) -> Asked:
    asked = Asked.of(probes, "probes; give some rows, or none at all to use the sites' own")
    if asked.rows.shape:
        raise InputError(f"distill needs a table, but each probe is an image or other array, of {asked.rows.shape}")
    return asked._replace(rows=Labelled(asked.rows, None).thinned(MAX_ROWS).rows)


def _public_probes(probes: Any) -> Rows:
    rows, _, spare = _probe_table(probes)
    return rows.select([name for name in rows.names if name not in spare and not name.startswith("Unnamed: ")])


def _select_probes(session: Session, probes: Any, via: str | None) -> Rows:
    rows = session.select(_probe_table(probes), via)

    free_text = _free_text(session.lineup(via))
    if free_text and (len(rows.names) == 1 or set(rows.names) <= set(free_text)):
        raise _only_free_text(rows.names[0])
    return rows


def _free_text(lineup: Lineup) -> list[str]:
    return [name for own in lineup.profiles.values() for name in own.texts if name not in own.measurable]


def _only_free_text(name: str) -> InputError:
    return InputError(f"distill needs numbers or categories, but the column {name!r} is free text; try `ensemble`")


def _unused_columns(lineup: Lineup) -> dict[str, str]:
    """Those that some site has, and why a model of the sites' own rows does without them."""
    names = sorted({name for own in lineup.profiles.values() if own.has_train for name in own.columns or ()})
    used = match_names(names, lineup.facts.columns)
    unused = [name for name in names if name not in used]
    listed = ", ".join(unused[:COLUMNS_NAMED]) + (" and more" if len(unused) > COLUMNS_NAMED else "")
    return {f"the columns {listed}": "they are free text, or not every site has them"} if unused else {}


def _by_colbi(session: Session, options: DistillOptions, route: Route) -> "FusedModel":
    distilled, report = session.connection.ask(DISTILL, options, route)
    assert distilled.trace is not None
    trace = {name: distilled.trace[..., slot] for slot, name in enumerate(report.members)}
    return completed(session, distilled.model, report.missing, trace)


def _warn_of_shortcomings(stored: Stored, surrogate: str) -> None:
    origin = stored.details(Origin)
    for what, why in origin.left_out.items():
        warn(f"the model does without {what}: {why}")

    contest = origin.beside_own_models
    if contest and contest.worse and surrogate in ("auto", "forest"):
        remedy = "predicting with the live swarm may do better" if origin.labels_from else "use_labels may help"
        warn(
            f"the model is worse than the sites' own models on their holdouts: its error is {contest.error:.4g}, "
            f"and theirs {contest.own_error:.4g}; {remedy}"
        )

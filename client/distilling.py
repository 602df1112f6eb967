"""`Swarm.distill`"""

from typing import TYPE_CHECKING, Any, cast

from peerfuse.agents.config.settings import check_settings
from peerfuse.client.connection import Route
from peerfuse.client.made_models import completed
from peerfuse.client.session import Asked, HasSession, check_choice
from peerfuse.errors import InputError
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.distill.distill import DISTILL, DistillOptions, Solver
from peerfuse.fusion.distill.sources import MAX_ROWS
from peerfuse.fusion.distill.surrogate import Kind
from peerfuse.fusion.rules.table import AUTO, check_rule
from peerfuse.fusion.runtime.seat import MASKED_QUORUM
from peerfuse.topology.summation import Schedule

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


class Distilling(HasSession):
    def distill(
        self,
        probes: Any = None,
        *,
        surrogate: str = "kernel",
        solver: str = "auto",
        use_labels: bool = False,
        rule: str | None = None,
        iterations: int = 60,
        schedule: str | None = None,
        seed: int = 0,
        via: str | None = None,
    ) -> "FusedModel":
        """Make one model that imitates the swarm, and needs no agent.

        Args:
            probes: Unlabelled rows to imitate the swarm on. Without them, each site's own training inputs.
            surrogate: "kernel", "linear" or "neural".
            solver: "auto", or "colbi" for the paper's iteration, which needs probes.
            use_labels: Whether sites that allow it add their training labels.
            rule: How votes at the probes are fused. By default, the swarm file's.
            iterations: Of the colbi solver.
            schedule: "once", or "rounds" for Eq. 11 as printed, which is the default for "colbi".
            seed: Fixes the surrogate's random features.
            via: The agent to ask first.

        Returns:
            A fitted scikit-learn estimator, which `save` writes to a file.
        """
        session = self.session
        schedule = schedule or ("rounds" if solver == "colbi" else "once")
        check_choice("surrogate", surrogate, Kind)
        check_choice("solver", solver, Solver)
        check_choice("schedule", schedule, Schedule)
        check_rule(rule or AUTO)
        settings = {"surrogate": surrogate, "solver": solver, "use_labels": use_labels, "iterations": iterations}
        options = check_settings(
            DistillOptions, {**settings, "rule": rule or session.roster.rule, "seed": seed}, "distill"
        )

        session.lineup(via, fresh=True).require_fitted()
        if probes is not None:
            asked = Asked.of(probes, "probes; give some rows, or none at all to use the sites' own")
            thinned = asked._replace(rows=Labelled(asked.rows, None).thinned(MAX_ROWS).rows)
            options = options.model_copy(update={"rows": session.select(thinned, via)})

        masked = session.local and DISTILL.masks_for(options).stance == "required"
        if masked and len(session.roster.agents) < MASKED_QUORUM:
            raise InputError("the sites' own rows are used only under masks, which need three agents; give probes")
        route = Route(via, schedule=cast(Schedule, schedule), masked=masked)
        distilled, report = session.connection.ask(DISTILL, options, route)

        trace = None
        if distilled.trace is not None:
            trace = {name: distilled.trace[..., slot] for slot, name in enumerate(report.members)}
        return completed(session, distilled.model, report.missing, trace)

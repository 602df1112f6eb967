"""`Swarm.study`. Each method of a study is one job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from peerfuse._types import Frozen
from peerfuse.agents.config.settings import check_settings
from peerfuse.client.connection import Route
from peerfuse.client.session import Session
from peerfuse.errors import InputError, warn
from peerfuse.fusion.runtime.job import Job
from peerfuse.jobs.study.definition import Definition
from peerfuse.jobs.study.language.syntax import nearest, shortened
from peerfuse.jobs.study.regression.by_site import BY_SITE, BySiteOptions
from peerfuse.jobs.study.regression.fit import FIT
from peerfuse.jobs.study.regression.propensity import PROPENSITY, PropensityOptions
from peerfuse.jobs.study.regression.specification import CoxModel, FitOptions, GlmModel
from peerfuse.jobs.study.regression.validate import VALIDATE
from peerfuse.jobs.study.results.by_site import SiteEffects, SiteScores
from peerfuse.jobs.study.results.cohort import Characteristics, Flow
from peerfuse.jobs.study.results.curves import CumulativeIncidence, KaplanMeier
from peerfuse.jobs.study.results.fit import Fit
from peerfuse.jobs.study.results.propensity import Propensity
from peerfuse.jobs.study.sites.curves import CURVES, CurveOptions
from peerfuse.jobs.study.sites.sieve import Analysed
from peerfuse.jobs.study.sites.table_one import FLOW, TABLE_ONE, FlowOptions, TableOneOptions
from peerfuse.jobs.study.study_file import read_study_file
from peerfuse.tables.names import label

Outcome = TypeVar("Outcome", bound=Analysed)


def open_study(
    session: Session, file: str | Path | None, where: str | Sequence[str] | None, derive: Mapping[str, str] | None
) -> "Study":
    if file is not None:
        if not isinstance(file, str | Path) or where is not None or derive is not None:
            raise InputError("give either a study file, or `where=` and `derive=`")
        return Study(session, read_study_file(Path(file)).definition)
    definition = check_settings(Definition, {"where": where or (), "derive": derive or {}}, "study")
    definition.check()
    return Study(session, definition)


class Study:
    """A cohort over all sites' rows, to analyse as if they were pooled. It runs under masks, so it needs three sites.

    `time`, `event`, `by`, `offset`, `weights` and a formula's factors are columns, or expressions over them. A row with
    a gap in anything that an analysis uses is left out of it, and counted. Every method raises InputError, with the
    cause, if there is no exact answer or if it would rest on too few people; and NoQuorum if too few sites take part.

    Example:
        >>> study = swarm.study(where=["age >= 18"], derive={"old": "age >= 75"})
        >>> study.describe(by="arm")
        >>> study.glm("died ~ arm * old", family="binomial").summary()
    """

    def __init__(self, session: Session, definition: Definition) -> None:
        self._session, self.definition = session, definition

    def __repr__(self) -> str:
        own = self.definition
        cohort = f"where {' and '.join(own.where)}" if own.where else "of all rows"
        return f"<Study {own.name + ' ' if own.name else ''}{cohort}>"

    def flow(self) -> Flow:
        """How many rows each criterion leaves.

        Returns:
            A DataFrame whose column `rows` has all rows, and then those that are left by each criterion.

        Example:
            >>> study.flow().plot().savefig("flow.png")
        """
        return Flow.from_outcome(self.definition, self._ask(FLOW, FlowOptions(study=self.definition)).provenance)

    def describe(self, by: str | None = None, columns: str | Sequence[str] | None = None) -> Characteristics:
        """Table 1: counts, shares, means, quartiles, gaps and standardised differences.

        Args:
            by: What makes the groups.
            columns: By default the study's, or else all that every site has; and the derived ones.

        Returns:
            A DataFrame that prints as a paper's table does.

        Example:
            >>> print(study.describe(by="arm", columns=["age", "sex"]))
        """
        options = check_settings(TableOneOptions, {"study": self.definition, "by": by, "columns": columns}, "describe")
        return Characteristics.from_outcome(self.definition, by, self._ask(TABLE_ONE, options))

    def glm(
        self,
        formula: str,
        family: str = "gaussian",
        *,
        positive: Any = None,
        offset: str | None = None,
        weights: str | Propensity | None = None,
        sites: str = "pooled",
        cov: str = "model",
    ) -> Fit:
        """Linear, logistic or Poisson regression.

        Args:
            formula: Such as "died ~ arm * sex + bs(age, df=4)".
            family: "gaussian", "binomial" or "poisson".
            positive: The value of a binomial outcome that is the event. By default 1, True, or the later of two words.
            offset: Such as "log(days)".
            weights: An expression, or what `propensity` gave.
            sites: "pooled" for one intercept; "fixed" for one at each site, which stays there; or "random".
            cov: "model", or "robust" for sandwich errors, which go by `person` if the sites set that.

        Returns:
            The fit of the pooled rows.

        Example:
            >>> study.glm("died ~ arm + age", "binomial", sites="fixed").summary()
        """
        given = {"family": family, "positive": _label(positive), "offset": offset, "sites": sites, "cov": cov}
        return self._fit(check_settings(GlmModel, {"formula": formula, **given, **self._weights(weights)}, "glm"))

    def cox(
        self,
        formula: str,
        time: str,
        event: str,
        *,
        entry: str | None = None,
        strata: str | Sequence[str] | None = None,
        ties: str = "efron",
        weights: str | Propensity | None = None,
        cov: str = "model",
        penalty: float = 0,
    ) -> Fit:
        """Cox regression, stratified by site.

        Args:
            formula: The terms alone, such as "arm + age".
            time: When each row's follow-up ends.
            event: True, or 1, if it ends in the event.
            entry: When it starts. A row is at risk after that.
            strata: What to stratify by besides the site.
            ties: "efron" or "breslow".
            weights: An expression, or what `propensity` gave.
            cov: "model", or "robust" for sandwich errors, which go by `person` if the sites set that.
            penalty: Half of this times the square of each standardised estimate is taken from the log-likelihood.

        Returns:
            The fit of the pooled rows.

        Example:
            >>> study.cox("arm + age", time="days", event="died").summary()
        """
        given = {"time": time, "event": event, "entry": entry, "strata": strata or (), "ties": ties, "cov": cov}
        keywords = {"formula": formula, **given, "penalty": penalty, **self._weights(weights)}
        return self._fit(check_settings(CoxModel, keywords, "cox"))

    def kaplan_meier(
        self, time: str, event: str, by: str | None = None, weights: str | Propensity | None = None
    ) -> KaplanMeier:
        """Survival curves, and the log-rank test stratified by site.

        Args:
            time, event, weights: As for `cox`.
            by: What makes the groups.

        Returns:
            A curve for each group.

        Example:
            >>> study.kaplan_meier("days", "died", by="arm").plot().savefig("survival.png")
        """
        given = {"study": self.definition, "time": time, "event": event, "by": by, **self._weights(weights)}
        options = check_settings(CurveOptions, given, "kaplan_meier")
        return KaplanMeier(options, self._ask(CURVES, options))

    def cumulative_incidence(
        self, time: str, event: str, by: str | None = None, censored: Any = 0
    ) -> CumulativeIncidence:
        """The chance of each of several competing events, over time.

        Args:
            time: When each row's follow-up ends.
            event: The cause that ends it.
            by: What makes the groups.
            censored: The value of `event` that is no cause.

        Returns:
            A curve for each group and cause.

        Example:
            >>> study.cumulative_incidence("days", "cause", by="arm").table
        """
        given = {"study": self.definition, "time": time, "event": event, "by": by, "censored": label(censored or 0)}
        options = check_settings(CurveOptions, given, "cumulative_incidence")
        return CumulativeIncidence(options, self._ask(CURVES, options))

    def propensity(self, formula: str, *, positive: Any = None, estimand: str = "ate") -> Propensity:
        """Weights that balance two arms, from a logistic regression of the treatment.

        Args:
            formula: Such as "treated ~ age + sex".
            positive: The value that means treated, as for `glm`.
            estimand: "ate" for the effect on everyone, "att" for that on the treated, or "overlap".

        Returns:
            What to give another analysis as its `weights`.

        Example:
            >>> weights = study.propensity("arm ~ age + sex", positive="new")
            >>> study.cox("arm", time="days", event="died", weights=weights, cov="robust")
        """
        check_settings(GlmModel, {"formula": formula}, "propensity")
        given = {"study": self.definition, "formula": formula, "positive": _label(positive), "estimand": estimand}
        options = check_settings(PropensityOptions, given, "propensity")
        return Propensity(options, self._ask(PROPENSITY, options))

    def validate(
        self,
        formula: str,
        family: str | None = None,
        *,
        positive: Any = None,
        offset: str | None = None,
        time: str | None = None,
        event: str | None = None,
        penalty: float = 0,
    ) -> SiteScores:
        """Leaves out each site in turn, which then scores the others' fit. Every site must allow `by_site`.

        With `time` and `event` the model is as for `cox`, and otherwise as for `glm`.

        Args:
            formula, family, positive, offset: As for `glm`.
            time, event, penalty: As for `cox`.

        Returns:
            A DataFrame with each site's scores.

        Example:
            >>> study.validate("died ~ arm + age", "binomial")["auc"]
        """
        given = {"family": family, "positive": _label(positive), "offset": offset, "time": time, "event": event}
        keywords = {key: value for key, value in (given | {"penalty": penalty or None}).items() if value is not None}
        is_cox = time is not None or event is not None or family == "cox"
        model = check_settings(CoxModel if is_cox else GlmModel, {"formula": formula, **keywords}, "validate")
        options = FitOptions.model_validate({"study": self.definition, "model": model})
        return SiteScores.from_outcome(options, self._ask(VALIDATE, options))

    def _fit(self, model: GlmModel | CoxModel) -> Fit:
        options = FitOptions(study=self.definition, model=model)
        return Fit(options, self._ask(FIT, options), self._by_site)

    def _by_site(self, fit: Fit, term: str) -> SiteEffects:
        if term not in (terms := list(fit.params.index)):
            raise InputError(f"the fit has no term {shortened(str(term))!r}{nearest(str(term), terms)}")
        options = BySiteOptions(study=self.definition, model=fit.options.model, term=term)
        return SiteEffects.from_outcome(fit, term, self._ask(BY_SITE, options))

    def _weights(self, weights: object) -> dict[str, object]:
        if not isinstance(weights, Propensity):
            return {"weights": weights}
        if weights.about.study.derive.items() - self.definition.derive.items():
            raise InputError("these weights are of a study with other derived columns; call this study's `propensity`")
        return {"weights": weights.model}

    def _ask(self, job: Job[Any, Outcome], options: Frozen) -> Outcome:
        """Its provenance comes back with the sites that couldn't be reached, too."""
        outcome, report = self._session.connection.ask(job, options, Route(masked=True))
        missing = {**report.missing, **outcome.provenance.missing}
        for name, why in missing.items():
            warn(f"site {name} is not in this analysis: {why}")
        return outcome.model_copy(update={"provenance": outcome.provenance.model_copy(update={"missing": missing})})


def _label(value: Any) -> str | None:
    return None if value is None else label(value)

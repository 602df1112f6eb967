"""One run of `distill` with epsilon: the histograms, and then a release for each round of trees."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real

from peerfuse.client.connection import Route
from peerfuse.client.long_work.long_job import Asking
from peerfuse.client.long_work.stages import Advance, Progress, advance_to_the_end
from peerfuse.errors import InputError, NoQuorum, OutOfTime, PeerfuseError, warn
from peerfuse.experts.privacy import LEAST_DELTA, MOST_DELTA
from peerfuse.fusion.runtime.model_file import Guarantee, ModelInfo, Stored, are_names
from peerfuse.jobs.distill.forest.model import ForestDetails, Growing
from peerfuse.jobs.distill.forest.trees import TREES_A_ROUND
from peerfuse.jobs.distill.private.boost import HISTOGRAM_SHARES, ROUNDS, Booster
from peerfuse.jobs.distill.private.job import RELEASE, Release
from peerfuse.jobs.distill.private.requests import LEAST_EPSILON, LEAVES, MOST_EPSILON, Public, ReleaseOptions, Round
from peerfuse.jobs.distill.run import Estimate

TERM_BYTES, SUMS_A_RELEASE = 8, 3
ROWS_OVER_NOISE = 3.0  # in standard deviations: a smaller count may be nothing but noise


class PrivateDetails(ForestDetails):
    rows: int  # about how many the sites used, from a noisy count


@dataclass
class PrivateForest:
    """The sites hold the run to its epsilon, so a release that is tried again costs it one of its last rounds."""

    connection: Asking
    route: Route
    public: Public
    epsilon: float
    delta: float
    seed: int = 0
    run: str = field(default_factory=lambda: secrets.token_hex(16))
    history: list[Growing] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    rho: float = 0.0
    sums: int = 0
    sent_bytes: int = 0
    _ended_early: bool = False

    def grow(self, progress: Progress | None = None, on_estimate: Callable[[Estimate], None] | None = None) -> Stored:
        if on_estimate:
            on_estimate(Estimate(self._expected_bytes(), (1 + ROUNDS) * SUMS_A_RELEASE))
        histograms = self._release(HISTOGRAM_SHARES, None, 0)
        if histograms:
            booster = advance_to_the_end(self, Booster(self.public, histograms, self.seed), progress)
        if not histograms or not booster.rounds:
            raise PeerfuseError("attempts that were dropped used up this run's epsilon; check the links with `status`")
        self._warn_of_few_rows(histograms)
        return self._stored(booster)

    def is_over(self, booster: Booster) -> bool:
        return self._ended_early or booster.rounds == ROUNDS

    def advance(self, booster: Booster) -> Advance:
        round_ = booster.next_round()
        try:
            release = self._release(1, round_, booster.rounds + 1)
        except (NoQuorum, OutOfTime) as error:
            if booster.rounds < ROUNDS / 2:
                raise
            # The sites have paid, so most of a forest is worth keeping.
            release, self.left_out[f"its last {ROUNDS - booster.rounds} of {ROUNDS} rounds"] = None, str(error)

        if release:
            booster.learn(round_, release)
        self._ended_early = release is None
        return Advance(booster, booster.rounds, booster.rounds if self._ended_early else ROUNDS)

    def _release(self, shares: int, round_: Round | None, number: int) -> Release | None:
        """None once the run has had all that it paid for."""
        options = ReleaseOptions(
            run=self.run, epsilon=self.epsilon, delta=self.delta, shares=shares, public=self.public, round=round_
        )
        release, report = self.connection.ask(RELEASE, options, self.route)
        self.sums += report.cost.sums
        self.sent_bytes += report.cost.bytes
        if not release.totals:
            return None

        self.rho = max(self.rho, release.rho)
        if self.history and self.history[-1].took_part == release.took_part:
            self.history.pop()
        missing = report.missing | release.absent
        self.history.append(Growing(last_round=number, took_part=release.took_part, missing=missing))
        return release

    def _expected_bytes(self) -> int:
        """On all links. Each round sends the trees so far one way, and a sum both ways."""
        leaves, outputs = TREES_A_ROUND * LEAVES, self.public.outputs
        a_round = len(self.public.model_dump_json()) // 2 + ROUNDS // 2 * leaves * (4 * outputs + 1)
        return ROUNDS * (a_round + 2 * leaves * (outputs + 1) * TERM_BYTES) * (len(self.connection.roster.agents) - 1)

    def _warn_of_few_rows(self, histograms: Release) -> None:
        counts, least = histograms.totals[0].ravel(), ROWS_OVER_NOISE * histograms.noise
        if counts.sum() < least * len(counts) ** 0.5:
            warn(
                f"at epsilon {self.epsilon:g} the noise hides the sites' rows altogether, so the model says little; "
                "it needs more rows or a larger epsilon, unless the sites' labels don't fit `classes` or `target_range`"
            )
        elif rare := [name for name, count in zip(self.public.classes, counts, strict=False) if count < least]:
            warn(f"the noise hides the few rows of the classes {', '.join(rare)}; check that the sites spell them so")

    def _stored(self, booster: Booster) -> Stored:
        model, names = booster.model(), tuple(column.name for column in self.public.binner.columns)
        contributors = sorted({name for growing in self.history for name in growing.took_part})
        info = ModelInfo(
            kind="distilled",
            columns=names,
            named=are_names(names),
            classes=self.public.classes,
            contributors=tuple(contributors),
            missing={name: why for growing in self.history for name, why in growing.missing.items()},
            privacy=Guarantee(epsilon=self.epsilon, delta=self.delta, rho=self.rho),
        )
        lost = {f"site {name} in some rounds": why for name, why in info.missing.items() if name in contributors}
        details = PrivateDetails(
            surrogate="forest",
            form=model.form,
            features=len(self.public.binner.features),
            probes="none",
            labels_from=contributors,
            holdout_error=None,
            fidelity=None,
            left_out=self.left_out | lost,
            encoder=None,
            y=(model.form.objective.centre, model.form.objective.unit),
            trees=len(model.trees),
            link=model.form.objective.link,
            kernel_share=0.0,
            recipe=None,
            importances=dict(zip(names, booster.importances.tolist(), strict=True)),
            history=self.history,
            rows=round(booster.rows),
        )
        return Stored.of(info, details, model.arrays())


def check_guarantee(epsilon: object, delta: object) -> None:
    if (
        isinstance(epsilon, bool)
        or not isinstance(epsilon, Real)
        or not LEAST_EPSILON <= float(epsilon) <= MOST_EPSILON
    ):
        raise InputError(f"`epsilon` is from {LEAST_EPSILON:g} to {MOST_EPSILON:g}, such as 1; got {epsilon!r}")
    if not isinstance(delta, Real) or not LEAST_DELTA <= float(delta) <= MOST_DELTA:
        raise InputError(f"`delta` is from {LEAST_DELTA:g} to {MOST_DELTA:g}, such as 1e-6; got {delta!r}")

"""What to fit, as the asker says it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from peerfuse._types import Frozen
from peerfuse.fusion.likelihood.families import GlmFamily
from peerfuse.jobs.study.definition import Definition, Texts
from peerfuse.jobs.study.language.expressions import read_expression
from peerfuse.jobs.study.language.formula import Formula, read_formula
from peerfuse.jobs.study.language.syntax import Expression
from peerfuse.jobs.study.sites.weights import Weights, weight_expressions, weights_in_short


class _Regression(Frozen):
    formula: str
    weights: Weights = None
    cov: Literal["model", "robust"] = "model"

    @property
    def parsed(self) -> Formula:
        return read_formula(self.formula)

    def _besides(self, **texts: str | None) -> str:
        """The rest of its line in a site's record of disclosures."""
        texts["weights"] = weights_in_short(self.weights)
        return "".join(f", {name} {text}" for name, text in texts.items() if text)

    def _expressions(self, *texts: str | None) -> list[Expression]:
        formula = self.parsed
        factors = [factor.expression for factor in formula.factors.values()]
        others = [read_expression(text) for text in texts if text]
        return [*filter(None, [formula.outcome]), *factors, *others, *weight_expressions(self.weights)]


class GlmModel(_Regression):
    family: GlmFamily = "gaussian"
    positive: str | None = None
    offset: str | None = None
    sites: Literal["pooled", "fixed", "random"] = "pooled"

    @model_validator(mode="after")
    def _check(self) -> Self:
        formula = self.parsed
        if formula.outcome is None:
            raise ValueError("the formula needs an outcome, as in 'died ~ age + sex'")
        if not formula.terms and (self.sites == "fixed" or not formula.intercept):
            raise ValueError("the formula has no term to estimate")
        if self.positive is not None and self.family != "binomial":
            raise ValueError("`positive` is for family='binomial'")
        if self.sites == "random" and (self.weights or self.cov == "robust"):
            raise ValueError("random site effects take no weights and no robust errors; sites='fixed' takes both")
        return self

    @property
    def expressions(self) -> list[Expression]:
        return self._expressions(self.offset)

    @property
    def own_intercepts(self) -> bool:
        """Whether each site has one, which it keeps to itself."""
        return self.sites == "fixed"

    @property
    def penalty(self) -> float:
        return 0.0

    def __str__(self) -> str:
        return f"{self.family} glm {self.formula}{self._besides(offset=self.offset)}"


class CoxModel(_Regression):
    family: Literal["cox"] = "cox"
    time: str
    event: str
    entry: str | None = None
    strata: Texts = Field(default=(), max_length=20)
    ties: Literal["efron", "breslow"] = "efron"
    penalty: float = Field(default=0.0, ge=0, le=1e12)

    @model_validator(mode="after")
    def _check(self) -> Self:
        formula = self.parsed
        if formula.outcome is not None:
            raise ValueError("a Cox formula has only terms, as in 'age + sex'; the outcome is `time` and `event`")
        if not formula.terms:
            raise ValueError("the formula has no term to estimate")
        return self

    @property
    def expressions(self) -> list[Expression]:
        return self._expressions(self.time, self.event, self.entry, *self.strata)

    @property
    def own_intercepts(self) -> bool:
        """A stratum's baseline hazard stands for one."""
        return True

    def __str__(self) -> str:
        besides = self._besides(entry=self.entry, strata=", ".join(self.strata))
        return f"cox {self.event} over {self.time} ~ {self.formula}{besides}"


class FitOptions(Frozen):
    study: Definition
    model: GlmModel | CoxModel = Field(discriminator="family")

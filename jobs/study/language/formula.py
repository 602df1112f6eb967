"""Reading a formula, such as `y ~ a * b + bs(x, df=4)`, into its terms. The operators mean what they do in R."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from pydantic import Field, ValidationError

from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.jobs.study.language.expressions import ONLY_IN_FORMULAS, checked
from peerfuse.jobs.study.language.syntax import (
    LONGEST,
    Call,
    Constant,
    Expression,
    Name,
    Node,
    Reader,
    Scalar,
    shortened,
)

LONGEST_FORMULA = 20_000  # characters
MOST_TERMS = 500
HIGHEST_ORDER = 6  # of an interaction

Term = tuple[str, ...]  # the texts of its factors
USAGES = {
    "C": "C(x), C(x, Treatment('a')) or C(x, levels=['a', 'b'])",
    "bs": "bs(x, df=4) or bs(x, knots=[50, 70], degree=3, lower_bound=18, upper_bound=99)",
    "cr": "cr(x, df=4) or cr(x, knots=[50, 70], lower_bound=18, upper_bound=99, constraints='center')",
}


class CategoryWish(Frozen):
    reference: Scalar | None = None
    levels: tuple[Scalar, ...] | None = None


class SplineWish(Frozen):
    basis: Literal["bs", "cr"]
    df: int | None = Field(default=None, ge=1, le=50)
    knots: tuple[float, ...] | None = Field(default=None, max_length=50)
    degree: int = Field(default=3, ge=1, le=5)
    lower_bound: float | None = None
    upper_bound: float | None = None
    constraints: Literal["center"] | None = None


class Factor(NamedTuple):
    """A column or a call in a formula."""

    name: str  # in the names of terms
    expression: Expression  # without any C, bs or cr round it
    wish: CategoryWish | SplineWish | None


class Formula(NamedTuple):
    outcome: Expression | None
    terms: tuple[Term, ...]
    factors: dict[str, Factor]  # by their texts
    intercept: bool


@lru_cache(maxsize=16)
def read_formula(text: str) -> Formula:
    return _FormulaReader(text).formula()


@lru_cache(maxsize=2 * MOST_TERMS)
def read_factor(text: str) -> Factor:
    reader = Reader(text)
    expression = reader.expression(whole=False)
    reader.expect("")
    return _factor(expression)


def _factor(whole: Expression) -> Factor:
    text, node = whole
    if not isinstance(node, Call) or node.function not in ONLY_IN_FORMULAS:
        return Factor(text.strip("`") if isinstance(node, Name) else text, checked(whole), None)
    try:
        inner, *rest = node.arguments
        wish = _category_wish(rest, node.keywords) if node.function == "C" else _spline_wish(node, rest)
    except (ValueError, ValidationError):
        raise InputError(f"in {shortened(text)!r}, {node.function} is used as in {USAGES[node.function]}") from None
    return Factor(text, checked(Expression(text, inner)), wish)


def _literals(keywords: dict[str, Node]) -> dict[str, object]:
    values: dict[str, object] = {name: node.value for name, node in keywords.items() if isinstance(node, Constant)}
    if len(values) < len(keywords):
        raise ValueError("a keyword is not a literal")
    return values


def _category_wish(rest: list[Node], keywords: dict[str, Node]) -> CategoryWish:
    match rest:
        case [Call("Treatment", (reference,), more)] if not more:
            keywords = {**keywords, "reference": reference}
        case [Call("Treatment", (), more)]:
            keywords = {**keywords, **more}
        case [_, *_]:
            raise ValueError("no such coding")
    return CategoryWish.model_validate(_literals(keywords))


def _spline_wish(call: Call, rest: list[Node]) -> SplineWish:
    keywords = dict(zip(["df"] if rest else [], rest, strict=True)) | call.keywords
    foreign = "constraints" if call.function == "bs" else "degree"
    if foreign in keywords or ("df" in keywords) == ("knots" in keywords):
        raise ValueError("the keywords don't go together")
    return SplineWish.model_validate({**_literals(keywords), "basis": call.function})


class _FormulaReader:
    def __init__(self, text: str) -> None:
        self._reader = Reader(text, LONGEST_FORMULA)
        self._factors: dict[str, Factor] = {}
        self._intercept, self._terms_made = True, 0

    def formula(self) -> Formula:
        reader, outcome = self._reader, None
        if not reader.takes("~") and reader.has("~"):
            outcome = checked(reader.expression())
            reader.expect("~")
        terms = self._sum(outermost=True)
        reader.expect("")
        used = {text: self._factors[text] for term in terms for text in term}
        return Formula(outcome, tuple(terms), used, self._intercept)

    def _sum(self, outermost: bool = False) -> list[Term]:
        reader, terms = self._reader, list[Term]()
        sign: str | None = reader.takes("-") or "+"
        while sign:
            if outermost and (number := reader.takes("0", "1")):
                self._intercept = (number == "1") == (sign == "+")
            elif sign == "+":
                terms = self._distinct([*terms, *self._product()])
            else:
                unwanted = set(map(frozenset, self._product()))
                terms = [term for term in terms if frozenset(term) not in unwanted]
            sign = reader.takes("+", "-")
        return terms

    def _product(self) -> list[Term]:
        terms = self._interaction()
        while sign := self._reader.takes("*", "/"):
            others = self._interaction()
            if sign == "*":
                terms = self._distinct([*terms, *others, *self._crossed(terms, others)])
            else:
                terms = self._distinct([*terms, *self._crossed([sum(terms, ())], others)])
        return terms

    def _interaction(self) -> list[Term]:
        terms = self._power()
        while self._reader.takes(":"):
            terms = self._crossed(terms, self._power())
        return terms

    def _power(self) -> list[Term]:
        terms = base = self._operand()
        if self._reader.takes("**"):
            order = self._reader.takes(*map(str, range(1, HIGHEST_ORDER + 1)))
            if order is None or len(base) < 2:
                raise self._reader.error("** crosses terms, as in (a + b + c) ** 2; a square is I(x ** 2)")
            for _ in range(1, int(order)):
                terms = self._distinct([*terms, *self._crossed(base, terms)])
        return terms

    def _operand(self) -> list[Term]:
        reader = self._reader
        if reader.takes("("):
            reader.descend(1)
            terms = self._sum()
            reader.expect(")")
            reader.descend(-1)
            return terms
        if reader.peek(1).text == "|":
            raise reader.error("a formula has no random terms; for an intercept at each site, give sites='random'")
        if reader.peek().kind in ("number", "string"):
            raise reader.error(f"{shortened(reader.peek().text)} is no column; do arithmetic inside I(...)")

        whole = reader.expression(whole=False)
        if len(whole.text) > LONGEST:
            raise reader.error(f"a factor is over the limit of {LONGEST:,} characters")
        self._factors[whole.text] = _factor(whole)
        return [(whole.text,)]

    def _crossed(self, left: list[Term], right: list[Term]) -> list[Term]:
        return self._distinct(tuple(dict.fromkeys(first + second)) for first in left for second in right)

    def _distinct(self, terms: Iterable[Term]) -> list[Term]:
        found: dict[frozenset[str], Term] = {}
        for term in terms:
            found.setdefault(frozenset(term), term)
            self._terms_made += 1  # crossing the same terms again and again makes no new one, but takes time
            if len(found) > MOST_TERMS or self._terms_made > MOST_TERMS**2 or len(term) > HIGHEST_ORDER:
                raise self._reader.error(f"it is over the limit of {MOST_TERMS} terms, of {HIGHEST_ORDER} factors each")
        return list(found.values())

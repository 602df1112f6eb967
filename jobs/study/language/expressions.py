"""Checking an expression against the closed list, and working it out over some rows."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.jobs.study.language.functions import FUNCTIONS, literal
from peerfuse.jobs.study.language.syntax import Call, Constant, Expression, Name, Node, Reader, nearest, shortened, walk
from peerfuse.jobs.study.language.values import Values

ONLY_IN_FORMULAS = ("C", "bs", "cr")


@lru_cache(maxsize=256)
def read_expression(text: str) -> Expression:
    """Raises InputError for anything that is not in the language."""
    reader = Reader(text)
    expression = reader.expression()
    reader.expect("")
    return checked(expression)


def checked(expression: Expression) -> Expression:
    lists = {id(node) for node in walk(expression.node) if _is_list(node)}
    for node in walk(expression.node):
        if isinstance(node, Call):
            if problem := _misuse(node):
                raise InputError(f"in {shortened(expression.text)!r}, {problem}")
            lists -= {id(node.arguments[-1])} if FUNCTIONS[node.function].takes_a_list else set()
    if lists:
        raise InputError(f"in {shortened(expression.text)!r}, a list may only follow `in`, or be the edges of cut")
    return expression


def _is_list(node: Node) -> bool:
    return isinstance(node, Constant) and isinstance(node.value, tuple)


def _misuse(call: Call) -> str:
    name = call.function
    if name in ONLY_IN_FORMULAS:
        return f"{name} can only be a whole factor of a formula"
    if name not in FUNCTIONS:
        known = [*filter(str.isidentifier, FUNCTIONS), *ONLY_IN_FORMULAS]
        return f"there is no function {shortened(name)!r}" + (nearest(name, known) or f"; there are {', '.join(known)}")

    function = FUNCTIONS[name]
    literals = [*call.arguments[function.arguments :], *call.keywords.values()]
    fits = (
        len(call.arguments) == function.arguments + function.takes_a_list
        and set(call.keywords) <= set(function.keywords)
        and all(isinstance(each, Constant) for each in literals)
    )
    return "" if fits else f"{name} is used as in {function.usage}"


class Derived:
    """A study's derived columns. One may use another, in any order."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.expressions = {name: read_expression(text) for name, text in texts.items()}
        graph = {name: expression.columns for name, expression in self.expressions.items()}
        try:
            self._order = [name for name in TopologicalSorter(graph).static_order() if name in graph]
        except CycleError as cycle:
            raise InputError(f"the derived column {cycle.args[1][0]!r} uses itself; give it a new name") from None

    def behind(self, expressions: Iterable[Expression]) -> tuple[list[str], list[str]]:
        """The sites' own columns that these rest on; and the derived ones, in an order to work them out in."""
        names = dict.fromkeys(name for expression in expressions for name in expression.columns)
        for name in reversed(self._order):
            if name in names:
                names |= dict.fromkeys(self.expressions[name].columns)
        return [name for name in names if name not in self.expressions], [name for name in self._order if name in names]


class Scope:
    """The columns that expressions can name, over the same rows."""

    def __init__(self, columns: Mapping[str, Values], rows: int, derived: Derived) -> None:
        self._columns, self._rows, self._derived = dict(columns), rows, derived

    def evaluate(self, expression: Expression) -> Values:
        """A value that is not finite, such as log(0), is a gap."""
        for name in self._derived.behind([expression])[1]:
            if name not in self._columns:
                self._columns[name] = self._of(self._derived.expressions[name])
        return self._of(expression)

    def source_gaps(self, expression: Expression) -> Array:
        """The rows with a gap in any of the sites' own columns that it rests on."""
        gaps = np.zeros(self._rows, bool)
        for name in self._derived.behind([expression])[0]:
            gaps |= self._columns[name].gaps
        return gaps

    def _of(self, expression: Expression) -> Values:
        try:
            with np.errstate(all="ignore"):
                values = self._value(expression.node, {})
        except InputError as error:
            raise InputError(f"in {shortened(expression.text)!r}, {error}") from None
        data = np.where(np.isinf(values.data), np.nan, values.data) if np.isinf(values.data).any() else values.data
        return Values(values.kind, np.broadcast_to(data, self._rows), values.words, values.ordered)

    def _value(self, node: Node, compared: dict[int, Values]) -> Values:
        """`compared` keeps the right sides of comparisons, which a chain such as `a < b < c` uses again."""
        if isinstance(node, Name):
            return self._columns[node.name]
        if isinstance(node, Constant):
            assert not isinstance(node.value, tuple)
            return literal(node.value)
        if id(node) in compared:
            return compared.pop(id(node))

        function = FUNCTIONS[node.function]
        given = [self._value(each, compared) for each in node.arguments[: function.arguments]]
        if node.function in ("<", "<=", ">", ">=", "==", "!="):
            compared[id(node.arguments[1])] = given[1]
        lists = [_as_list(each) for each in node.arguments[function.arguments :]]
        keywords = {name: each.value for name, each in node.keywords.items() if isinstance(each, Constant)}
        return function.call(*given, *lists, **keywords)


def _as_list(node: Node) -> object:
    """`x in (1)` has a list of one."""
    assert isinstance(node, Constant)
    return node.value if isinstance(node.value, tuple) else (node.value,)

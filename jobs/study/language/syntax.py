"""Reading an expression into a tree of columns, literals and calls. An operator is a call, under its own sign."""

import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from peerfuse.errors import InputError

LONGEST = 2000  # characters of one expression
DEEPEST = 50  # operators and calls inside one another

TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    |(?P<string>'[^']*'|"[^"]*")
    |(?P<name>[^\W\d][\w.]*|`[^`]+`)
    |(?P<sign>\*\*|//|[<>=!]=|\S))""",
    re.VERBOSE,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in")
BINDING = {"or": 1, "and": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6, "//": 6, "%": 6, "**": 8}
NOT_BINDING, MINUS_BINDING = 3, 7
CONSTANTS = {"True": True, "False": False, "true": True, "false": False, "inf": float("inf"), "np.inf": float("inf")}
HINTS = {"&": "write and", "|": "write or", "!": "write not", "=": "write ==", "^": "write **"}

Scalar = bool | float | str


@dataclass(frozen=True)
class Name:
    """Of a column."""

    name: str


@dataclass(frozen=True)
class Constant:
    value: Scalar | tuple[Scalar, ...]


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Node", ...]
    keywords: dict[str, "Node"] = field(default_factory=dict)

    @property
    def parts(self) -> tuple["Node", ...]:
        return *self.arguments, *self.keywords.values()

    @cached_property
    def depth(self) -> int:
        return 1 + max((part.depth for part in self.parts if isinstance(part, Call)), default=0)


Node = Name | Constant | Call


class Expression(NamedTuple):
    text: str  # spaced as statsmodels spaces the names of its terms
    node: Node

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(name, Name(name))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.name for node in walk(self.node) if isinstance(node, Name)))


def walk(node: Node) -> Iterator[Node]:
    """Each node once, though `a < b < c` holds `b` twice."""
    seen, waiting = set(), [node]
    while waiting:
        if id(node := waiting.pop()) not in seen:
            seen.add(id(node))
            yield node
            waiting += reversed(node.parts) if isinstance(node, Call) else ()


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a sentence that offers the likeliest of `known`. Empty if none is near."""
    by_case = {each.casefold(): each for each in known}
    close = difflib.get_close_matches(name.casefold()[:100], by_case, n=1, cutoff=0.5)
    return f"; did you mean {by_case[close[0]]!r}?" if close else ""


def shortened(text: str) -> str:
    return text if len(text) <= 80 else text[:77] + "..."


class Token(NamedTuple):
    kind: str  # a group of TOKEN, or "end"
    text: str


class Reader:
    """A place in some text. Formulas are read with it too."""

    def __init__(self, text: str, longest: int = LONGEST) -> None:
        self.text, self.place, self._nesting = text, 0, 0
        if len(text) > longest:
            raise self.error(f"it is over the limit of {longest:,} characters")
        self._tokens = [Token(str(found.lastgroup), found[0].strip()) for found in TOKEN.finditer(text.strip())]

    def error(self, what: str) -> InputError:
        return InputError(f"can't read {shortened(self.text)!r}: {what}")

    def peek(self, ahead: int = 0) -> Token:
        place = self.place + ahead
        return self._tokens[place] if place < len(self._tokens) else Token("end", "")

    def has(self, sign: str) -> bool:
        return Token("sign", sign) in self._tokens

    def takes(self, *signs: str) -> str | None:
        """The next token, if it is one of those."""
        if (text := self.peek().text) not in signs:
            return None
        self.place += 1
        return text

    def expect(self, sign: str) -> None:
        """An empty `sign` is the end of the text."""
        if self.takes(sign) is None:
            raise self.unexpected(sign)

    def unexpected(self, wanted: str = "") -> InputError:
        kind, text = self.peek()
        if kind == "end":
            return self.error(f"it lacks a {wanted!r}" if wanted else "it ends too soon")
        if text in ("'", '"', "`"):
            return self.error(f"a {text} is never closed")
        hint = HINTS.get(text, "put a column's name in backticks if it has spaces or signs")
        return self.error(f"{shortened(text)!r} is out of place; {hint}")

    def descend(self, levels: int) -> None:
        self._nesting += levels
        if self._nesting > DEEPEST:
            raise self.error(f"it is over the limit of {DEEPEST} operations inside one another")

    def expression(self, whole: bool = True) -> Expression:
        """If not `whole`, only one column or call: a factor of a formula."""
        start = self.place
        node = self._operation(0) if whole else self._operand()
        return Expression(_spaced(self._tokens[start : self.place]), node)

    def _operation(self, binding: int) -> Node:
        """Up to the first operator that binds no tighter than that."""
        self.descend(1)
        left, compared = self._signed(), None
        while BINDING.get(sign := self._next_operator(), 0) > binding:
            self.place += len(sign.split())
            right = self._operation(BINDING[sign] - (sign == "**"))
            if sign in COMPARISONS and compared is not None:  # 18 <= age < 80
                left = self._call("and", left, self._call(sign, compared, right))
            else:
                left = self._call(sign, left, right)
            compared = right if sign in COMPARISONS else None
        self.descend(-1)
        return left

    def _next_operator(self) -> str:
        return "not in" if (self.peek().text, self.peek(1).text) == ("not", "in") else self.peek().text

    def _signed(self) -> Node:
        if self.takes("not"):
            return self._call("not", self._operation(NOT_BINDING))
        if not self.takes("-"):
            return self._operand()
        operand = self._operation(MINUS_BINDING)
        if isinstance(operand, Constant) and isinstance(operand.value, float):
            return Constant(-operand.value)
        return self._call("-", Constant(0.0), operand)

    def _operand(self) -> Node:
        kind, text = self.peek()
        if self.takes("["):
            return self._list(self._items("]"))
        if self.takes("("):
            items = self._items(")")
            return items[0] if len(items) == 1 else self._list(items)
        if kind in ("sign", "end") or text in BINDING:
            raise self.unexpected()

        self.place += 1
        if kind != "name":
            return Constant(float(text) if kind == "number" else text[1:-1])
        if text in CONSTANTS:
            return Constant(CONSTANTS[text])
        return self._function(text.removeprefix("np.")) if self.takes("(") else Name(text.strip("`"))

    def _items(self, closing: str) -> list[Node]:
        items = [self._operation(0)]
        while self.takes(",") and self.peek().text != closing:
            items.append(self._operation(0))
        self.expect(closing)
        return items

    def _list(self, items: list[Node]) -> Constant:
        values = [item.value for item in items if isinstance(item, Constant) and not isinstance(item.value, tuple)]
        if len(values) < len(items):
            raise self.error("a list holds only numbers, or words in quotes")
        return Constant(tuple(values))

    def _function(self, name: str) -> Node:
        arguments, keywords = [], {}
        while self.takes(")") is None:
            if self.peek().kind == "name" and self.peek(1).text == "=":
                keyword = self.peek().text
                self.place += 2
                keywords[keyword] = self._operation(0)
            else:
                arguments.append(self._operation(0))
            if not self.takes(",") and self.peek().text != ")":
                raise self.unexpected(")")
        match name, arguments:
            case "Q", [Constant(str(column))]:  # statsmodels' way to quote a name
                return Name(column)
        return self._call(name, *arguments, keywords=keywords)

    def _call(self, function: str, *arguments: Node, keywords: dict[str, Node] | None = None) -> Call:
        call = Call(function, arguments, keywords or {})
        if call.depth > DEEPEST:
            raise self.error(f"it is over the limit of {DEEPEST} operations inside one another")
        return call


def _spaced(tokens: list[Token]) -> str:
    text, after_operand = "", False
    for kind, token in tokens:
        is_operator = token in BINDING or token == "not"
        if is_operator and after_operand:
            text += f" {token} "
        elif token in (",", "not", "in"):
            text += f"{token} "
        else:
            text += token
        after_operand = not is_operator and (kind != "sign" or token in ")]")
    return text

"""Expressions against pandas, and designs against patsy."""

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trials import trial

from peerfuse.errors import InputError
from peerfuse.jobs.study.language.design import Category, Design, Number
from peerfuse.jobs.study.language.expressions import Derived, Scope, read_expression
from peerfuse.jobs.study.language.formula import read_formula
from peerfuse.jobs.study.language.values import Values, kind_of
from peerfuse.tables.column import Column

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "x": [1.0, 4.0, NAN, -2.0],
        "ph.ecog": [0, 1, 2, 3],
        "two words": ["a", "b", None, "a"],
        "start": pd.to_datetime(["2020-01-01", "2020-02-01", None, "1960-12-31"]),
        "end": pd.to_datetime(["2020-01-11", "2020-03-01", "2020-01-01", "1961-01-01"]),
    }
)


def scope_of(frame, **derive):
    columns = {name: Column.of(series) for name, series in frame.items()}
    values = {name: Values.of_column(column, kind_of(column)) for name, column in columns.items()}
    return Scope(values, len(frame), Derived(derive))


def evaluate(text, **derive):
    values = scope_of(TABLE, **derive).evaluate(read_expression(text))
    return [[*values.words, None][code] for code in values.codes] if values.kind == "words" else list(values.data)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x ** 2 + 2 * 3 - 8 / 2 / 2", [3, -12, NAN, 0]),
        ("2 ** 3 ** 2 + 0 * ph.ecog", [512] * 4),
        ("x ** 0", [1, 1, NAN, 1]),
        ("np.log(x)", [0, np.log(4), NAN, NAN]),
        ("1 / ph.ecog", [NAN, 1, 0.5, 1 / 3]),
        ("x != 1", [0, 1, NAN, 1]),
        ("0 < x <= 1", [1, 0, NAN, 0]),
        ("x > 0 or ph.ecog == 2", [1, 1, 1, 0]),
        ("x > 0 and ph.ecog < 2", [1, 1, 0, 0]),
        ("not x > 0 and ph.ecog > 0", [0, 0, NAN, 1]),
        ("`two words` in ['a', 'c']", [1, 0, NAN, 1]),
        ("Q('two words') not in ('a')", [0, 1, NAN, 0]),
        ("isna(x)", [0, 0, 1, 0]),
        ("fillna(`two words`, 'none')", ["a", "b", "none", "a"]),
        ("ifelse(ph.ecog == 2, 0, x)", [1, 4, 0, -2]),
        ("ifelse(x > 0, 'up', 'down')", ["up", "up", None, "down"]),
        ("cut(x, [-inf, 1, 3])", ["(-inf, 1]", None, None, "(-inf, 1]"]),
        ("cut(x, [1, 4, inf], right=False)", ["[1, 4)", "[4, inf)", None, None]),
        ("days(end - start)", [10, 29, NAN, 1]),
        ("year(start)", [2020, 2020, NAN, 1960]),
        ("start >= '2020-01-15'", [0, 1, NAN, 0]),
        ("minimum(ph.ecog, 2)", [0, 1, 2, 2]),
    ],
)
def test_an_expression_has_its_value(text, expected):
    np.testing.assert_equal(evaluate(text), expected)


def test_derived_columns_may_use_each_other_in_any_order():
    np.testing.assert_equal(evaluate("b", b="a + 1", a="2 * x"), [3, 9, NAN, -3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lgo(x)", "no function 'lgo'; did you mean 'log'"),
        ("__import__('os').system('true')", "out of place"),
        ("x.to_csv('stolen.csv')", "no function 'x.to_csv'"),
        ("(lambda: 1)()", "out of place"),
        ("x[0]", "out of place"),
        ("x = 1", "write =="),
        ("(x > 1) & (x < 2)", "write and"),
        ("two words", "backticks"),
        ("x == 'a", "never closed"),
        ("log(x, 2)", r"as in log\(x\)"),
        ("x + [1, 2]", "a list may only"),
        ("bs(x, df=3) > 1", "whole factor"),
        ("x == 'a'", "mixes numbers with words"),
        ("x and x", "write a comparison"),
        ("`two words` > 'a'", "no order"),
        ("`two words` == 'A'", "spells 'A' in another way"),
        ("end - start + 1", r"days\(\)"),
        ("(" * 51 + "x" + ")" * 51, "limit of 50"),
        ("x" + " + x" * 51, "limit of 50"),
        ("- " * 900 + "x", "limit of 50"),
        ("x in [" + "1, " * 700 + "]", "limit of 2,000"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InputError, match=message):
        evaluate(text)


def test_a_column_that_derives_from_itself_is_refused():
    with pytest.raises(InputError, match="uses itself"):
        Derived({"a": "b + 1", "b": "a"})


def test_chains_of_comparisons_inside_each_other_are_worked_out_once():
    text = "x"
    for _ in range(24):  # each holds the last twice, so a plain walk would take 2 ** 24 steps
        text = f"(0 <= {text} <= 4)"
    np.testing.assert_equal(evaluate(text), [1, 1, NAN, 1])


PIECES = [
    "x",
    "ph.ecog",
    "start",
    "1",
    "0",
    "'a'",
    "(",
    ")",
    "[",
    "]",
    ",",
    "+",
    "-",
    "*",
    "**",
    ":",
    "/",
    "~",
    "<",
    "==",
    "in",
    "not",
    "and",
    "log",
    "cut",
    "ifelse",
    "I",
    "C",
    "bs",
    "df",
    "=",
    "Q",
    "`",
]


@given(st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join))
def test_any_text_is_read_or_refused(text):
    for read in (read_expression, read_formula):
        try:
            found = read(text)
        except InputError as error:
            found = str(error)
        assert found


@pytest.mark.parametrize(
    "formula",
    [
        "age + sex + stage",
        "age * sex * stage",
        "sex:stage",
        "0 + stage + sex",
        "age:stage + sex - 1",
        "stage / age",
        "(age + sex + stage) ** 2 - sex:stage",
        "sex:stage:arm + dose:age",
        "I(age**2) + np.log( dose ) + I(-age*dose) + I(age>70)",
        "C(died) * Q('age')",
    ],
)
def test_a_design_is_that_of_statsmodels(formula):
    frame, parsed = trial(), read_formula(formula)
    values = {text: scope_of(frame).evaluate(factor.expression) for text, factor in parsed.factors.items()}

    def coding(text):
        if values[text].kind == "numbers" and not text.startswith("C("):
            return Number()
        levels = tuple(sorted(values[text].as_words().words))
        return Category(levels=levels, reference=levels[0])

    design = Design.of(parsed, {text: coding(text) for text in values}, parsed.intercept)
    expected = patsy.dmatrix(formula, frame, return_type="dataframe")
    assert design.terms == list(expected.columns)
    np.testing.assert_allclose(design.matrix(values, len(frame)), expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age ** 2", r"a square is I\(x \*\* 2\)"),
        ("y ~ 2 * age", "inside I"),
        ("y ~ bs(age)", "bs is used as in"),
        ("y ~ C(sex, Sum)", "C is used as in"),
        ("y ~ age + (1 | site)", "sites='random'"),
        ("y ~ (" + " + ".join(f"x{number}" for number in range(400)) + ") ** 6", "limit of 500"),
        ("y ~ " + ":".join(["(a*b*c*d*e*f)"] * 1000), "limit of 500"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_in_a_formula_is_named(formula, message):
    with pytest.raises(InputError, match=message):
        read_formula(formula)

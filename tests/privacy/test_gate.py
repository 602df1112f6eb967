import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peerfuse.experts.people import count_people, people_by_cell
from peerfuse.fusion.runtime.encoding import encoded
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.in_memory import run_together

GATE = Gate(5)
NAN = np.nan


def together(*methods):
    named = {str(place): encoded(method, len(methods), None) for place, method in enumerate(methods)}
    results = run_together(named, random.Random(0))
    return [results[name] for name in named]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-1, 3)), max_size=30))
def test_people_are_counted_once_in_each_cell(rows):
    people, cells = np.array(rows, int).reshape(-1, 2).T
    expected = [len({person for person, own in rows if own == cell}) for cell in range(4)]
    assert people_by_cell(people, cells, 4).tolist() == expected
    assert count_people(people, cells[:, None] == np.arange(4)).tolist() == expected
    assert count_people(people, cells == 0) == expected[0]


@given(st.lists(st.integers(0, 12), min_size=1, max_size=6))
def test_a_total_gives_no_hidden_cell_away(cells):
    cells = np.array(cells)
    hidden = GATE.hidden(cells)
    assert not GATE.few(cells[~hidden]).any()
    if hidden.any() and cells[~hidden].any():
        assert hidden.sum() >= 2
        assert cells[hidden].sum() >= 5


def test_a_table_with_no_small_cell_is_shown_whole():
    assert not GATE.hidden(np.array([5, 0, 40])).any()


def test_a_group_passes_by_its_people_at_all_sites():
    groups = np.array([[True, True, False]] * 3 + [[False, True, False]] * 3)
    visits = np.array([0, 0, 0, 1, 2, 3])
    first, _ = together(GATE.passes(None, groups), GATE.passes(visits, groups))
    assert first.tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("north", "south", "exceptions"),
    [
        ([0] * 20 + [87.5], [0] * 20, [87.5]),
        ([0] * 20 + [87.5], [0] * 4, [87.5, 0, 0, 0, 0]),
        ([3] * 300 + [1, 2], [7] * 20 + [1, 2], [1, 2, 1, 2]),
        ([NAN] * 20 + [87.5], [NAN] * 20, [87.5]),
        ([0] * 20 + [1] * 3, [0] * 20 + [1] * 2, []),
        ([3] * 20, [7] * 20, []),
        ([NAN] * 20, [], []),
    ],
)
def test_the_few_who_differ_from_all_others_are_found(north, south, exceptions):
    tables = [np.array(own, float)[:, None] for own in (north, south)]
    found = together(*(GATE.exceptions(None, own) for own in tables))
    assert [value for own, (_, cells) in zip(tables, found, strict=True) for value in own[cells]] == exceptions
    assert found[0][0].tolist() == [bool(exceptions)]


def test_one_person_with_many_rows_is_an_exception():
    people, doses = np.repeat(np.arange(10), [400] + [2] * 9), np.repeat([87.5, 0], [400, 18])[:, None]
    ((_, cells),) = together(GATE.exceptions(people, doses))
    assert set(doses[cells]) == {87.5}

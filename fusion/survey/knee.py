"""How much nearness says about a label, which sets where the weights of the rule `adaptive` begin to fall steeply.

Some of each site's training rows are paired with their nearest other row. The noise is how much the labels in
those pairs differ, over how much those of any two rows do: near 0 where neighbours agree, and 1 where they say nothing.
"""

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.distance import Neighbourhood
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.survey.fills import within_limits
from peerfuse.fusion.survey.scales import LARGEST_VALUE
from peerfuse.fusion.tasks import Classification, Task

PAIRED_ROWS = 500  # of each site
KNEE_WITHOUT_NOISE, KNEE_FOR_NOISE = 0.3, 4.0  # in typical distances


def find_knee(train: Labelled | None, facts: Facts) -> Method[float]:
    """knee = (0.3 + 4·min(noise, 1)²) · the geometric mean of the paired rows' distances."""
    terms = yield from compute(lambda: _terms(train, facts))
    total = yield from add_up(terms)
    (rows, log_distances, pairs, differences), labels = total[:4], total[4:]

    if not pairs:
        noise = 0.0
    elif isinstance(facts.task, Classification):
        noise = differences / max(pairs - labels @ labels / pairs, 1e-9)
    else:
        noise = differences / max(labels[0], 1e-9)
    typical = np.exp(log_distances / max(rows, 1))
    return float((KNEE_WITHOUT_NOISE + KNEE_FOR_NOISE * min(noise, 1) ** 2) * typical)


def _terms(train: Labelled | None, facts: Facts) -> Array:
    """Rows, their log-distances, pairs, their labels' differences; then the class counts, or the squared labels."""
    terms = np.zeros(4 + facts.task.outputs)
    if train is None or len(train.rows) < 2:
        return terms

    near = Neighbourhood(train.rows, facts)
    neighbours = near.of_own_rows(PAIRED_ROWS)
    terms[:2] = len(neighbours), sum(np.log(each.distance) for each in neighbours)
    if train.y is None:
        return terms

    y = _as_numbers(train.y, facts.task)
    for row, nearest, _ in neighbours:
        own, theirs = y[row], y[nearest][~np.isnan(y[nearest])]
        if np.isnan(own) or not len(theirs):
            continue
        terms[2] += 1
        if isinstance(facts.task, Classification):
            terms[3] += np.mean(theirs != own)
            terms[4 + int(own)] += 1
        else:
            terms[3] += np.mean((theirs - own) ** 2) / 2
            terms[4] += own**2
    return terms


def _as_numbers(y: Array, task: Task) -> Array:
    """Places among the classes, or standardised numbers; NaN for a label that is neither."""
    if isinstance(task, Classification):
        places = task.places(y)
        return np.where(places < 0, np.nan, places)
    return np.asarray((within_limits(y, task.centre, min(task.limit, LARGEST_VALUE)) - task.centre) / task.unit)

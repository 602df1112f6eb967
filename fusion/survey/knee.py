"""How much nearness says about a label, which sets where the weights of the rule `adaptive` begin to fall steeply.

Some of each site's training rows are paired with their nearest other row. The noise is how much the labels in
those pairs differ, over how much those of any two rows do: near 0 where neighbours agree, and 1 where they say nothing.
"""

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.pooled.scales import LARGEST_VALUE, within_limits
from peerfuse.fusion.rules.distance import Neighbourhood
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.steps import Method, add_up, compute

PAIRED_ROWS = 500  # of each site
KNEE_WITHOUT_NOISE, KNEE_FOR_NOISE = 0.3, 4.0  # in typical distances


def find_knee(site: LoadedSite | None, facts: Facts) -> Method[float]:
    """knee = (0.3 + 4·min(noise, 1)²) · the geometric mean of the paired rows' distances."""
    terms = yield from compute(lambda: _terms(site, facts))
    total = yield from add_up(terms)
    (rows, log_distances, pairs, differences), squares = total[:4], total[4:]

    noise = differences / max(facts.task.scatter(squares, pairs), 1e-9) if pairs else 0.0
    typical = np.exp(log_distances / max(rows, 1))
    return float((KNEE_WITHOUT_NOISE + KNEE_FOR_NOISE * min(noise, 1) ** 2) * typical)


def _terms(site: LoadedSite | None, facts: Facts) -> Array:
    """Rows, their log-distances, pairs, their labels' differences; then the squares of each output."""
    terms = np.zeros(4 + facts.task.outputs)
    if site is None or (train := site.train) is None or len(train.rows) < 2:
        return terms

    near = Neighbourhood(train.rows, facts, site.encoder)
    neighbours = near.of_own_rows(PAIRED_ROWS)
    terms[:2] = len(neighbours), sum(np.log(each.distance) for each in neighbours)
    if train.y is None:
        return terms

    task, y = facts.task, facts.task.encode(train.y)

    def standardised(index: Array) -> Array:
        outputs = within_limits(task.as_outputs(y[index]), task.centre, min(task.limit, LARGEST_VALUE))
        return np.asarray((outputs[~np.isnan(outputs[:, 0])] - task.centre) / task.unit)

    for row, nearest, _ in neighbours:
        own, theirs = standardised(np.array([row])), standardised(nearest)
        if len(own) and len(theirs):
            terms[2] += 1
            terms[3] += np.mean(np.sum((theirs - own) ** 2, axis=1)) / 2
            terms[4:] += own[0] ** 2
    return terms

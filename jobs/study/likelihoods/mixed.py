"""A random intercept for each site, by maximum likelihood.

The site's intercept is θu, with u standard normal, and it integrates u out by adaptive Gauss-Hermite quadrature.
For a linear model that is exact. The derivatives are those of Louis (1982): the gradient is the posterior mean of the
score given u, and the curvature is the mean curvature given u, less the variance of that score.

The parameters are the estimates, then θ, and last for a linear model the log of the residuals' spread. The likelihood
is even and smooth in θ, so an optimum at 0 is an ordinary one.
"""

import numpy as np
from scipy.special import logsumexp, roots_hermitenorm

from peerfuse._types import Array
from peerfuse.fusion.likelihood.families import gram, misfit
from peerfuse.fusion.likelihood.newton import Shape
from peerfuse.jobs.study.likelihoods.glm import GlmLikelihood

NODES, NODE_WEIGHTS = roots_hermitenorm(25)
NEGLIGIBLE = 1e-18  # a node's share of the posterior


def marginal_shape(glm: GlmLikelihood, parameters: Array) -> Shape:
    """Its loss lacks only the terms that no parameter changes."""
    (rows, size), is_linear = glm.x.shape, glm.family == "gaussian"
    if not rows:
        return Shape.flat(len(parameters))
    theta, log_spread = parameters[size], parameters[-1] if is_linear else 0.0
    dispersion, scores = np.exp(2 * log_spread), glm.x @ parameters[:size] + glm.offset

    mode, curvature = glm.best_shift(scores, theta, dispersion)
    width = np.sqrt(dispersion / curvature)
    nodes = mode + width * NODES
    deviances = np.array([misfit(glm.family, scores + theta * u, glm.y).deviances.sum() for u in nodes]) / dispersion
    log_parts = np.log(NODE_WEIGHTS * width / np.sqrt(2 * np.pi)) + (NODES**2 - nodes**2 - deviances) / 2
    log_likelihood = logsumexp(log_parts)
    posterior = np.exp(log_parts - log_likelihood)

    gradients, variances = np.zeros((len(nodes), size + 2)), np.zeros((3, rows))  # the latter times 1, u and u²
    for place in np.flatnonzero(posterior > NEGLIGIBLE):
        u = nodes[place]
        given = misfit(glm.family, scores + theta * u, glm.y, 1 / dispersion)
        gradients[place] = [*glm.x.T @ given.residuals, u * given.residuals.sum(), deviances[place] - rows]
        variances += np.outer(posterior[place] * u ** np.arange(3), given.variances)
    gradient = posterior @ gradients

    expected = np.zeros((size + 2, size + 2))
    expected[:size, :size] = gram(glm.x, variances[0])
    expected[size, : size + 1] = expected[: size + 1, size] = [*glm.x.T @ variances[1], variances[2].sum()]
    expected[-1] = expected[:, -1] = [*2 * gradient[:-1], 2 * posterior @ deviances]
    apart = gradients - gradient
    observed = expected - (apart.T * posterior) @ apart

    count = len(parameters)
    return Shape(rows * log_spread - log_likelihood, gradient[:count], observed[:count, :count])

"""The marginals of a predictive count: a Poisson or binomial distribution, compounded with its rate's posterior."""

from typing import Any

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.families.continuous import Betas
from bayesrule.distributions.families.discrete import Atoms, BetaBinomials
from bayesrule.distributions.families.gammas import PowerGammas
from bayesrule.distributions.families.negative_binomial import NegativeBinomials
from bayesrule.distributions.marginals import Continuous, Marginals
from bayesrule.inputs.axes import Axes
from bayesrule.posteriors.base import NotConjugateError
from bayesrule.recognition.blocks.functions import IntegratedFunction
from bayesrule.recognition.deterministics.expressions import SolvedGraph, broadcast_indices
from bayesrule.recognition.deterministics.listing import MAX_INTEGRATED_SUMMARY_SIZE
from bayesrule.recognition.graph.monomials import read_monomials
from bayesrule.recognition.graph.nodes import Node
from bayesrule.recognition.graph.structure import Structure

# The probability of each count of each element is one integral, of about a millisecond.
MAX_INTEGRALS = 2000


def find_count_marginals(solved: SolvedGraph, node: Node, parameters: list[Any]) -> Marginals | None:
    """Return the marginals of ``node`` if it is such a count. ``parameters`` are tensors over ``solved.graph``."""
    if node.family == "poisson":
        return _find_poisson_marginals(solved, node, *parameters)
    return _find_binomial_marginals(solved, node, parameters) if node.family in ("binomial", "bernoulli") else None


def _find_poisson_marginals(solved: SolvedGraph, node: Node, rate: Any) -> Marginals | None:
    """A ``rate`` that is a constant multiple of a gamma variable gives a negative binomial distribution."""
    structure = Structure([rate], solved.graph.inputs)
    parents = [parent for parent in solved.graph.free if parent.name in structure.get_unknowns(rate)]
    if len(parents) != 1 or rate in structure.non_monomial or solved.find_integrated_function(rate, node.axes.shape):
        return None
    gammas = solved.named.compute_marginals(parents[0].name)
    if not isinstance(gammas, PowerGammas):
        return None
    rows = read_monomials(solved.graph, rate, node.axes.shape, parents)
    if rows is None or (rows.power != 1).any() or (gammas.power != 1).any() or (rows.constant < 0).any():
        return None
    return NegativeBinomials(rows.constant * gammas.mean()[rows.element], gammas.alpha[rows.element])


def _find_binomial_marginals(solved: SolvedGraph, node: Node, parameters: list[Any]) -> Marginals | None:
    """A beta rate gives a beta-binomial distribution. Any other rate that has marginals is integrated numerically."""
    graph, shape = solved.graph, node.axes.shape
    *trials, rate = parameters
    if any(map(graph.find_unknowns, trials)):
        return None
    trial_counts = np.broadcast_to(graph.evaluate_constant(*trials) if trials else 1.0, shape).ravel()
    rate_axes = Axes.from_shape(graph.evaluate_constant(rate).shape)
    is_too_costly = node.axes.size * (trial_counts.max() + 1) > MAX_INTEGRALS
    if integrated := solved.find_integrated_function(rate, shape):
        if integrated.uses_only_parameters and node.family == "bernoulli":
            return _average_bernoulli(integrated)
        if is_too_costly or (integrated.uses_only_parameters and rate_axes.size > MAX_INTEGRATED_SUMMARY_SIZE):
            return None
    rates = solved.build_variable(node.name, rate, rate_axes).compute_marginals(solved.named.posterior)
    if not isinstance(rates, Continuous) or rates.support()[0] < 0 or rates.support()[1] > 1:
        return None
    rates = rates.take(broadcast_indices(rate_axes.shape, shape))
    if isinstance(rates, Betas):
        return BetaBinomials(trial_counts, rates.alpha, rates.beta)
    return None if is_too_costly else _integrate_binomial(rates, trial_counts)


def _average_bernoulli(rate: IntegratedFunction) -> Atoms | None:
    """The probability of a success is the posterior mean of its rate."""
    try:
        moments = rate.find_moments()
    except NotConjugateError:
        return None
    if moments is None or not ((moments.mean >= 0) & (moments.mean <= 1)).all():
        return None
    return Atoms(np.tile([0.0, 1.0], (len(moments.mean), 1)), np.column_stack([1 - moments.mean, moments.mean]))


def _integrate_binomial(rates: Continuous, trial_counts: Array) -> Atoms:
    """Return the probability of each count of each element, by quadrature over the marginal of its rate."""
    counts = np.arange(trial_counts.max() + 1)
    element, successes = np.nonzero(counts <= trial_counts[:, None])
    failures = trial_counts[element] - successes
    log_coefficient = -np.log1p(successes + failures) - special.betaln(successes + 1, failures + 1)

    def compute_probability(rate: Array, row: Array) -> Array:
        log_kernel = special.xlogy(successes[row, None], rate) + special.xlog1py(failures[row, None], -rate)
        return np.exp(log_coefficient[row, None] + log_kernel)

    masses = np.zeros((len(trial_counts), len(counts)))
    masses[element, successes] = rates.build_quadrature().integrate(compute_probability, element).value.clip(min=0)
    return Atoms(np.minimum(counts, trial_counts[:, None]), masses / masses.sum(axis=1, keepdims=True))

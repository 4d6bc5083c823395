"""Random piecewise losses whose expectations are known in closed form, and their minima by brute force."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

import bayesrule as br


@dataclass
class ReferenceDistribution:
    """``sf(x)`` is P(theta > x), and ``excess(x)`` is E max(theta - x, 0). Both come from SciPy's CDFs."""

    source: object
    mean: float
    sd: float
    sf: Callable
    excess: Callable
    atoms: tuple = ()


@dataclass
class Term:
    """One term of a loss, vectorised and written with ``if``; its expectation; and the breakpoints of that."""

    vectorized: Callable
    branching: Callable
    expected: Callable
    breakpoints: tuple = ()


def generate_distribution(rng):
    kind, sd = rng.choice(["normal", "gamma", "beta", "t", "mixture", "discrete"]), 10 ** rng.uniform(-2, 3)
    mean = sd * rng.uniform(-20, 20)

    def compute_normal_excess(x, mu, sigma):
        return sigma * stats.norm.pdf((x - mu) / sigma) + (mu - x) * stats.norm.sf(x, mu, sigma)

    if kind == "normal":
        return ReferenceDistribution(
            br.Normal(mean, sd), mean, sd, stats.norm(mean, sd).sf, lambda x: compute_normal_excess(x, mean, sd)
        )
    if kind == "t":
        nu = rng.uniform(4, 30)
        frozen = stats.t(nu, mean, sd)

        def compute_excess(x):
            return sd**2 * (nu + ((x - mean) / sd) ** 2) / (nu - 1) * frozen.pdf(x) + (mean - x) * frozen.sf(x)

        return ReferenceDistribution(br.StudentT(nu, mean, sd), mean, frozen.std(), frozen.sf, compute_excess)
    if kind == "mixture":
        weight, second_mean, second_sd = (
            rng.uniform(0.03, 0.5),
            mean + sd * rng.uniform(3, 40),
            sd * rng.uniform(0.02, 1),
        )
        source = stats.Mixture(
            [stats.Normal(mu=mean, sigma=sd), stats.Normal(mu=second_mean, sigma=second_sd)],
            weights=[1 - weight, weight],
        )
        return ReferenceDistribution(
            source,
            float(source.mean()),
            float(source.standard_deviation()),
            lambda x: (1 - weight) * stats.norm.sf(x, mean, sd) + weight * stats.norm.sf(x, second_mean, second_sd),
            lambda x: (
                (1 - weight) * compute_normal_excess(x, mean, sd)
                + weight * compute_normal_excess(x, second_mean, second_sd)
            ),
        )
    if kind == "discrete":
        atoms = np.sort(mean + sd * rng.normal(size=rng.integers(2, 60)))
        masses = rng.dirichlet(np.ones(len(atoms)))
        mass_above, sum_above = (np.append(np.cumsum(values[::-1])[::-1], 0) for values in (masses, masses * atoms))

        def compute_sf(x):
            return mass_above[np.searchsorted(atoms, x, "right")]

        def compute_excess(x):
            return sum_above[np.searchsorted(atoms, x, "right")] - x * compute_sf(x)

        discrete_sd = np.sqrt(masses @ (atoms - masses @ atoms) ** 2)
        return ReferenceDistribution(
            br.Discrete(atoms, masses), masses @ atoms, discrete_sd, compute_sf, compute_excess, tuple(atoms)
        )
    a, b = 10 ** rng.uniform(-0.2, 2.5, 2)
    if kind == "gamma":
        source, frozen, size_biased = (
            br.GeneralizedGamma(a, sd, 1),
            stats.gamma(a, scale=sd),
            stats.gamma(a + 1, scale=sd),
        )
    else:
        source, frozen, size_biased = br.Beta(a, b), stats.beta(a, b), stats.beta(a + 1, b)
    return ReferenceDistribution(
        source, frozen.mean(), frozen.std(), frozen.sf, lambda x: frozen.mean() * size_biased.sf(x) - x * frozen.sf(x)
    )


def shift_atoms(distribution, *offsets):
    return tuple(atom + offset for atom in distribution.atoms for offset in offsets)


def generate_base_term(rng, distribution):
    """A convex loss of about unit size, which keeps the minimum finite."""
    shift, (under, over) = (
        distribution.sd * rng.choice([0, rng.normal(), 30 * rng.normal()]),
        rng.uniform(0.2, 3, 2) / distribution.sd,
    )
    if rng.random() < 0.3:
        return Term(
            *[lambda t, a: ((t + shift - a) / distribution.sd) ** 2] * 2,
            lambda a: 1 + ((distribution.mean + shift - a) / distribution.sd) ** 2,
        )
    return Term(
        lambda t, a: np.where(t + shift > a, under * (t + shift - a), over * (a - t - shift)),
        lambda t, a: max(under * (t + shift - a), over * (a - t - shift)),
        lambda a: (under + over) * distribution.excess(a - shift) + over * (a - shift - distribution.mean),
        shift_atoms(distribution, shift),
    )


def generate_extra_term(rng, distribution):
    size, sd = 10 ** rng.uniform(-1, 1.5), distribution.sd
    location, width = distribution.mean + sd * rng.normal() * rng.choice([1, 10]), sd * 10 ** rng.uniform(-4, 0.5)
    kind = rng.choice(["fee", "rebate", "step", "batch", "shortage", "window", "rare tail", "rare interval", "cap"])
    if kind == "fee":
        return Term(
            lambda t, a: size * (a != location),
            lambda t, a: size if a != location else 0,
            lambda a: size * (a != location),
            (location,),
        )
    if kind == "rebate":

        def compute_rebate(a):
            return -size * (np.abs(a - location) < width)

        return Term(
            lambda t, a: compute_rebate(a),
            lambda t, a: -size if abs(a - location) < width else 0,
            compute_rebate,
            (location - width, location + width),
        )
    if kind == "step":
        size *= rng.choice([-1, 1])
        return Term(
            lambda t, a: size * (a >= location),
            lambda t, a: size if a >= location else 0,
            lambda a: size * (a >= location),
            (location,),
        )
    if kind == "batch":
        batch_size = sd * rng.uniform(0.1, 3)

        def compute_waste(a):
            return size * (np.ceil(a / batch_size) - a / batch_size)

        batch_ends = batch_size * (np.round(distribution.mean / batch_size) + np.arange(-1500, 1500))
        return Term(
            lambda t, a: compute_waste(a),
            lambda t, a: size * (math.ceil(a / batch_size) - a / batch_size),
            compute_waste,
            tuple(batch_ends),
        )
    if kind == "shortage":
        return Term(
            lambda t, a: size * (t > a + width),
            lambda t, a: size if t > a + width else 0,
            lambda a: size * distribution.sf(a + width),
            shift_atoms(distribution, -width),
        )
    if kind == "window":
        size *= max(1, sd / width / 10)
        return Term(
            lambda t, a: -size * (np.abs(t - a) < width),
            lambda t, a: -size if a - width < t < a + width else 0,
            lambda a: -size * (distribution.sf(a - width) - distribution.sf(a + width)),
            shift_atoms(distribution, -width, width),
        )
    if kind == "cap":
        return Term(
            lambda t, a: size / sd * np.clip(t - a, 0, width),
            lambda t, a: size / sd * min(max(t - a, 0), width),
            lambda a: size / sd * (distribution.excess(a) - distribution.excess(a + width)),
            shift_atoms(distribution, 0, -width),
        )
    # A rare event in theta, in a tail or in a narrow interval, whose cost only some actions avoid.
    low = distribution.mean + sd * (rng.uniform(3, 6) if kind == "rare tail" else rng.normal())
    high = np.inf if kind == "rare tail" else low + width
    probability = float(distribution.sf(low) - (0 if kind == "rare tail" else distribution.sf(high)))
    cost = size / max(probability, 1e-9)
    return Term(
        lambda t, a: cost * ((t > low) & (t <= high)) * (a < location),
        lambda t, a: cost if low < t <= high and a < location else 0,
        lambda a: cost * probability * (a < location),
        (location,),
    )


def minimize_by_brute_force(distribution, terms, integer):
    """Return the expected loss, and its minimum over a fine grid and all breakpoints, refined by a local search."""

    def compute_expected_loss(a):
        return sum(term.expected(a) for term in terms)

    breakpoints = np.array([point for term in terms for point in term.breakpoints])
    neighbours = breakpoints[:, None] + distribution.sd * np.array([-1e-10, 0, 1e-10])
    grid = np.unique(
        np.concatenate([distribution.mean + distribution.sd * np.linspace(-150, 150, 150_001), neighbours.ravel()])
    )
    if integer:
        return compute_expected_loss, compute_expected_loss(np.unique(np.rint(grid)[:, None] + np.arange(-1, 2))).min()
    values = compute_expected_loss(grid)
    best = int(values.argmin())
    local = optimize.minimize_scalar(
        lambda offset: compute_expected_loss(grid[best] + offset),
        bounds=grid[[best - 1, best + 1]] - grid[best],
        method="bounded",
        options={"xatol": 1e-9 * distribution.sd},
    )
    return compute_expected_loss, min(values[best], local.fun)


def compare_with_brute_force(seed):
    """Return the relative regret of ``bayes_estimate``'s action, and the relative error of its expected loss."""
    rng = np.random.default_rng(seed)
    distribution = generate_distribution(rng)
    terms = [
        generate_base_term(rng, distribution),
        *(generate_extra_term(rng, distribution) for _ in range(rng.integers(1, 4))),
    ]
    functions = [term.branching if seed % 3 == 0 else term.vectorized for term in terms]
    integer = distribution.sd > 1 and rng.random() < 0.25
    estimate = br.bayes_estimate(
        distribution.source, lambda t, a: sum(function(t, a) for function in functions), integer=integer
    )
    compute_expected_loss, minimum = minimize_by_brute_force(distribution, terms, integer)
    # At a breakpoint from a discrete distribution, the two ways of writing a term may round to different sides of it.
    nearby_losses = compute_expected_loss(
        estimate.action + (distribution.sd * np.array([-1e-10, 0, 1e-10]) if distribution.atoms else np.zeros(1))
    )
    true_value = nearby_losses[np.abs(nearby_losses - estimate.expected_loss).argmin()]
    return (true_value - minimum) / (1 + abs(minimum)), abs(estimate.expected_loss - true_value) / (1 + abs(minimum))

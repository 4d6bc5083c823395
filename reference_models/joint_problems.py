"""Random Joint problems with known solutions: a squared error, plus a cost that depends on the action alone.

The expected squared error is ``|mean - action|**2`` plus a constant, so each solution is a projection of the mean.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import bayesrule as br
from bayesrule import losses


def compute_squared_distance(t, a):
    return ((t - a) ** 2).sum(axis=1)


def simulate_draws_with_mean(mean, count=400):
    noise = np.random.default_rng(0).normal(size=(1, count, len(mean)))
    return noise - noise.mean(axis=1) + mean


def estimate_with_cost(cost, mean, **options):
    loss = losses.Joint(lambda t, a: compute_squared_distance(t, a) + cost(a), len(mean))
    return br.bayes_estimate(simulate_draws_with_mean(mean), loss, **options)


@dataclass
class Problem:
    mean: np.ndarray
    cost: Callable
    solution: np.ndarray

    @property
    def loss(self):
        return losses.Joint(lambda t, a: compute_squared_distance(t, a) + self.cost(a), len(self.mean))

    def compute_regret(self, action):
        loss, min_loss = (((self.mean - a) ** 2).sum() + self.cost(a) for a in (np.asarray(action), self.solution))
        return loss - min_loss


def select_best_candidate(mean, cost, candidates):
    return Problem(mean, cost, min(candidates, key=lambda a: ((mean - a) ** 2).sum() + cost(a)))


def generate_half_space_fees(rng, mean):
    """Fees and rebates beyond three planes. The solution is the nearest point on one side of some of them."""
    rows, fees = rng.normal(size=(3, len(mean))), rng.uniform(-8, 20, 3)
    levels = rows @ mean + rng.normal(0, 2, 3)
    candidates = [mean]
    for sides in itertools.product((0, -1e-11, 1e-11), repeat=3):
        active = np.flatnonzero(sides)
        candidates += (
            [mean + np.linalg.pinv(rows[active]) @ (levels + sides - rows @ mean)[active]] if len(active) else []
        )
    return select_best_candidate(mean, lambda a: (rows @ a > levels) @ fees, candidates)


def generate_branching_fees(rng, mean):
    """Three prices, by the total and then by the first element, written with ``if``."""
    total, first = mean.sum() + rng.normal(0, 2), mean[0] + rng.normal(0, 2)
    fees = rng.uniform(0, 10, 3)

    def compute_cost(a):
        if sum(a) > total:
            return fees[0]
        if a[0] <= first:
            return fees[1]
        return fees[2]

    rows, candidates = np.array([np.ones(len(mean)), np.eye(len(mean))[0]]), [mean]
    for sides in itertools.product((0, -1e-11, 1e-11), repeat=2):
        active = np.flatnonzero(sides)
        residual = np.add([total, first], sides) - rows @ mean
        candidates += [mean + np.linalg.pinv(rows[active]) @ residual[active]] if len(active) else []
    return select_best_candidate(mean, compute_cost, candidates)


def generate_ball_rebate(rng, mean):
    """A rebate in a ball that may be small and distant."""
    centre, radius = mean + rng.normal(size=len(mean)) * 10 ** rng.uniform(0, 2), 10 ** rng.uniform(-3, 0.3)
    distance = np.linalg.norm(mean - centre)
    rebate, nearest = distance**2 * rng.uniform(0.5, 3), centre + (mean - centre) * radius / distance * (1 - 1e-9)
    return select_best_candidate(mean, lambda a: -rebate * (np.linalg.norm(a - centre) < radius), [mean, nearest])


def generate_box_rebate(rng, mean):
    """A rebate where every element is in a narrow range."""
    centre, width = mean + rng.normal(0, 20, len(mean)), 10 ** rng.uniform(-3, 0)
    rebate = ((mean - centre) ** 2).sum() * rng.uniform(0.5, 3)
    nearest = centre + np.clip(mean - centre, -width, width) * (1 - 1e-9)
    return select_best_candidate(mean, lambda a: -rebate * np.all(abs(a - centre) < width), [mean, nearest])


def generate_change_fees(rng, mean):
    """A fee for changing each element from its current value."""
    current, fees = mean + rng.normal(0, 2, len(mean)), rng.uniform(0, 8, len(mean))
    return Problem(mean, lambda a: (a != current) @ fees, np.where((mean - current) ** 2 < fees, current, mean))


def generate_l1_penalty(rng, mean):
    """An L1 penalty on the change, whose solution is soft thresholding."""
    current, rate = mean + rng.normal(0, 2, len(mean)), rng.uniform(0, 6)
    solution = np.where(abs(mean - current) < rate / 2, current, mean - np.sign(mean - current) * rate / 2)
    return Problem(mean, lambda a: rate * np.abs(a - current).sum(), solution)


def generate_hinge_penalty(rng, mean):
    """A price for each unit of the total above a level."""
    level, rate = mean.sum() + rng.normal(-2, 3), rng.uniform(0, 4)
    solution = mean - np.clip((mean.sum() - level) / len(mean), 0, rate / 2)
    return Problem(mean, lambda a: rate * max(a.sum() - level, 0), solution)


def generate_batch_fees(rng, mean):
    """A fee for each batch that the total fills or starts."""
    batch_size, fee = rng.uniform(0.5, 5), rng.uniform(0, 6)
    totals = batch_size * (np.floor(mean.sum() / batch_size) - np.arange(200)) - 1e-11
    candidates = [mean, *(mean + (total - mean.sum()) / len(mean) for total in totals)]
    return select_best_candidate(mean, lambda a: fee * np.ceil(a.sum() / batch_size), candidates)


def generate_equality_fee(rng, mean):
    """A fee unless the total is exactly an integer. The solution is rounded, so that its sum is exact."""
    total, fee = np.round(mean.sum() + rng.normal(0, 3)), rng.uniform(0, 8)
    nearest = np.round((mean + (total - mean.sum()) / len(mean)) * 2**30) / 2**30
    nearest[0] += total - nearest.sum()
    return select_best_candidate(mean, lambda a: fee * (a.sum() != total), [mean, nearest])


GENERATORS = (
    generate_half_space_fees,
    generate_branching_fees,
    generate_ball_rebate,
    generate_box_rebate,
    generate_change_fees,
    generate_l1_penalty,
    generate_hinge_penalty,
    generate_batch_fees,
    generate_equality_fee,
)


def generate_problem(generator, seed, max_dimension=4):
    rng = np.random.default_rng(seed)
    return generator(rng, rng.normal(0, 5, rng.integers(2, max_dimension + 1)))

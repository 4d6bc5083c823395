"""Speed of Bayes estimates, choices among actions and the value of information."""

import numpy as np
from scipy import optimize, stats

import bayesrule as br
from bayesrule import losses
from benchmarks.timing import print_timing_header, time_call
from benchmarks.workloads import compute_arm_loss, minimize_each_element
from reference_models.losses import compute_pinball_loss, compute_squared_loss

# SciPy takes about a third of a second for each distribution, so it is given only this many.
MAX_PEER_DISTRIBUTIONS = 8


def compute_window_loss(theta, action):
    return np.abs(theta - action) > 0.3


def minimize_with_scipy(alphas, betas):
    for frozen in map(stats.beta, alphas, betas, strict=True):
        optimize.minimize_scalar(
            lambda action, frozen=frozen: frozen.expect(lambda theta: compute_pinball_loss(theta, action)),
            bounds=(0, 1),
            method="bounded",
            options={"xatol": 1e-6 * frozen.std()},
        )


def time_exact_estimates(rng):
    for count, target in ((1, "50×"), (1000, "1,000×"), (10_000, "")):
        alpha, beta = rng.uniform(2, 50, (2, count))
        posterior = br.Beta(alpha, beta) if count > 1 else br.Beta(alpha[0], beta[0])
        peer_count = min(count, MAX_PEER_DISTRIBUTIONS)
        time_call(
            f"`bayes_estimate`, kinked function, {count:,} Beta distribution{'s' * (count > 1)}",
            lambda posterior=posterior: br.bayes_estimate(posterior, compute_pinball_loss),
            "`minimize_scalar` over `expect`",
            lambda a=alpha[:peer_count], b=beta[:peer_count]: minimize_with_scipy(a, b),
            target,
            peer_count / count,
        )
    time_call(
        "`bayes_estimate`, `Asymmetric`, 10,000 Beta distributions",
        lambda: br.bayes_estimate(posterior, losses.Asymmetric(9, 1)),
        "SciPy's `ppf` (no loss)",
        lambda: stats.beta(alpha, beta).ppf(0.9),
    )
    time_call(
        "`expected_loss`, kinked function",
        lambda: br.expected_loss(br.Beta(3, 9), compute_pinball_loss, 0.4),
        "`expect`",
        lambda: stats.beta(3, 9).expect(lambda theta: compute_pinball_loss(theta, 0.4)),
    )


def time_estimates_from_draws(rng):
    losses_by_shape = {
        (4, 1000, 1): {"kinked function": compute_pinball_loss},
        (4, 1000, 1000): {
            "`Squared`": losses.Squared(),
            "`Asymmetric`": losses.Asymmetric(9, 1),
            "smooth function": compute_squared_loss,
            "kinked function": compute_pinball_loss,
        },
        (4, 1000, 100): {"discontinuous function": compute_window_loss},
        (4, 250_000, 1): {"kinked function": compute_pinball_loss},
    }
    for shape, named_losses in losses_by_shape.items():
        chain_count, draw_count, element_count = shape
        draws = rng.normal(size=shape)
        for name, loss in named_losses.items():
            time_call(
                f"`bayes_estimate`, {name}, {element_count:,} × {chain_count * draw_count:,} draws",
                lambda draws=draws, loss=loss: br.bayes_estimate(draws, loss),
                "loop of `minimize_scalar`",
                lambda draws=draws, loss=loss: minimize_each_element(draws, loss),
                "2×" if "`" in name else "",
            )


def time_joint_estimates(rng):
    for size in (2, 20):
        theta = rng.normal(size=(4000, size))
        loss = losses.Joint(lambda t, a: np.sqrt(1 + ((t - a) ** 2).sum(axis=1)), size)
        time_call(
            f"`bayes_estimate`, `Joint`, {size} elements",
            lambda t=theta, loss=loss: br.bayes_estimate(t[None], loss),
            "`minimize` (local, no error)",
            lambda t=theta, loss=loss: optimize.minimize(lambda a: loss(t, a).mean(), np.ones(t.shape[1])),
        )


def time_choices(rng):
    for count in (2, 20):
        model = br.BetaBinomialModel(rng.binomial(100, 0.13, count), 100)
        arms = range(count)
        time_call(f"`decide`, {count} arms", lambda m=model, arms=arms: br.decide(m, compute_arm_loss, arms))
        time_call(f"`evsi`, {count} arms, n = 100", lambda m=model, arms=arms: br.evsi(m, compute_arm_loss, arms, 100))


def time_large_studies():
    mixture = br.Mixture([br.Beta(1, 1), br.Beta(30, 70)], [0.5, 0.5])
    models = {
        "beta-binomial": br.BetaBinomialModel([30, 36], 100),
        "mixture of betas": br.BetaBinomialModel([30, 36], 100, prior=mixture),
        "gamma-Poisson": br.GammaPoissonModel([30, 36], exposure=10, groups=[0, 1]),
        "Dirichlet": br.DirichletMultinomialModel([30, 36, 20]),
        "normal means": br.NormalMeanModel.from_summary([3, 3.2], 16, 2),
    }
    for name, model in models.items():
        for n in (10**4, 10**6, 10**8):
            time_call(
                f"`evsi`, {name}, n = {n:,}",
                lambda model=model, n=n: br.evsi(model, compute_arm_loss, [0, 1], n, random_seed=1),
            )


def main():
    print_timing_header()
    rng = np.random.default_rng(0)
    time_exact_estimates(rng)
    time_estimates_from_draws(rng)
    time_joint_estimates(rng)
    time_choices(rng)
    time_large_studies()

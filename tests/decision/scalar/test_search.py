"""One case for each safeguard of the search and the quadrature. Each fails without that safeguard."""

import numpy as np
import pytest
from scipy import stats

import bayesrule as br
from reference_models.losses import compute_pinball_loss, compute_squared_loss

STANDARD = br.Normal(0, 1)


def test_scan_finds_untraceable_minimum_between_bounds():
    def compute_loss(t, a):
        return abs(t - a) - 1000 * (np.abs(np.asarray(a, float) - 777.7) <= 0.5)

    assert br.bayes_estimate(STANDARD, compute_loss, bounds=(0, 1000)).action == pytest.approx(777.2, abs=1e-5)


def test_scan_finds_minor_mode_between_nodes():
    modes = [stats.Normal(mu=mu, sigma=sigma) for mu, sigma in ((-100, 1), (13, 0.01), (100, 1))]
    distribution = stats.Mixture(modes, weights=[0.56, 0.05, 0.39])
    assert br.bayes_estimate(distribution, lambda t, a: abs(t + 500 - a) > 0.02).action == pytest.approx(513, abs=1e-3)


def test_search_finds_minimum_among_point_mass_cusps():
    rng = np.random.default_rng(0)
    atoms, masses = rng.normal(size=300), rng.dirichlet(np.ones(300))
    best = atoms[np.argmin(np.abs(atoms[:, None] - atoms) ** 0.1 @ masses)]
    assert br.bayes_estimate(br.Discrete(atoms, masses), lambda t, a: abs(t - a) ** 0.1).action == best


def test_search_finds_action_of_rare_gain():
    probability = stats.norm.sf(5.5) - stats.norm.sf(5.501)

    def compute_loss(t, a):
        return 1e-6 * (t - a) ** 2 - ((t > 5.5) & (t < 5.501)) / probability * np.exp(-(((t + 20 - a) / 0.05) ** 2))

    assert br.bayes_estimate(STANDARD, compute_loss).action == pytest.approx(20 + (5.5 + 5.501) / 2, abs=1e-4)


def test_scan_has_scale_for_nearly_degenerate_distribution():
    def compute_loss(t, a):  # the sd is 300,000
        return abs(t - a) - 1e7 * (np.abs(np.asarray(a, float) - 6.01e6) <= 15_000)

    assert br.bayes_estimate(br.Discrete([0, 1e6], [0.9, 0.1]), compute_loss).action == pytest.approx(6.01e6 - 15_000)


def test_quadrature_stops_at_rounding_error_for_distant_action():
    sizes = []

    def compute_loss(t, a):
        sizes.append(np.size(t))
        return 1 - np.cos(t - a)

    assert br.expected_loss(STANDARD, compute_loss, 1e7).value == pytest.approx(
        1 - np.cos(1e7) * np.exp(-0.5), abs=1e-8
    )
    assert sum(sizes) < 20_000  # the limit on panels would allow 280,000


def test_search_tries_end_of_support():
    result = br.bayes_estimate(stats.beta(3, 2, loc=2, scale=3), lambda t, a: np.where(t > a, np.inf, a - t))
    assert (result.action, result.expected_loss) == (5, pytest.approx(3 * 2 / 5))


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_mcse_scales_with_units_of_action(unit):
    draws = np.random.default_rng(0).normal(1000, 1, size=(4, 1000))
    result, reference = (
        br.bayes_estimate(draws, lambda t, a: compute_pinball_loss(unit * t, a)),
        br.bayes_estimate(draws, compute_pinball_loss),
    )
    assert result.action / unit == pytest.approx(reference.action, abs=0.1 * reference.mcse)
    assert result.mcse / unit == pytest.approx(
        reference.mcse, rel=0.3
    )  # two estimates of a density from about 100 draws


@pytest.mark.parametrize("reward", [lambda a: a >= 7, lambda a: a > 7, lambda a: (a >= 7.1) & (a <= 7.2)])
def test_search_prefers_interior_of_plateau(reward):
    action = br.bayes_estimate(br.Normal(1, 0.1), lambda t, a: -t * reward(a)).action
    assert reward(action - 1e-3)
    assert reward(action + 1e-3)


@pytest.mark.parametrize("transform", [lambda a: 1 / a, lambda a: a * 1.1])
def test_search_finds_isolated_decimal_action_exactly(transform):
    free_actions = np.arange(11, 2000, 19) / 10
    result = br.bayes_estimate(
        br.Normal(0 * free_actions, 1),
        lambda t, a, c: np.tanh(t - a) ** 2 + 5 * (transform(a) != transform(c)),
        args=(free_actions,),
    )
    np.testing.assert_array_equal(transform(result.action), transform(free_actions))


def test_search_is_accurate_with_large_constant_in_loss():
    result = br.bayes_estimate(br.Beta(3, 9), lambda t, a: 1e9 + compute_pinball_loss(t, a))
    # Each value is rounded to 1e-7, and the curvature is 9, so the expected loss is flat for about 1e-4.
    assert result.action == pytest.approx(stats.beta(3, 9).ppf(0.9), abs=1e-4)
    assert result.expected_loss - 1e9 == pytest.approx(
        br.bayes_estimate(br.Beta(3, 9), compute_pinball_loss).expected_loss, abs=1e-6
    )


def test_expected_loss_is_infinite_if_mass_rounds_to_pole():
    assert br.expected_loss(br.Beta(5, 0.05), lambda t, a: -np.log1p(-t), 0).value == np.inf


def test_bayes_estimate_raises_on_slowly_decaying_tail():
    with pytest.raises(ValueError, match="beyond floating point"):
        br.bayes_estimate(br.StudentT(2.01), compute_squared_loss)


def test_quadrature_stops_at_rounding_error_for_large_location():
    counts = []

    def compute_loss(t, a):
        counts.append(np.size(t))
        return (t - a) ** 2

    assert br.expected_loss(br.Normal(1e9, 1), compute_loss, 1e9).value == pytest.approx(1, rel=1e-6)
    assert sum(counts) < 2000


def test_quadrature_finds_window_at_extreme_magnitude():
    result = br.expected_loss(br.StudentT(1), lambda t, a: 1e115 * ((t * t > 1e226) & (t * t < 1.21e226)), 0)
    assert result.value == pytest.approx(200 / np.pi * (1 - 1 / 1.1), rel=1e-9)


def test_tracing_finds_comparison_in_untaken_branch():
    def compute_loss(t, a):
        if abs(t - 0.7) < 0.01:  # noqa: SIM102
            if abs(t - 0.703) < 1e-7:
                return 1e6
        return 0

    expected = 1e6 * 2e-7 * stats.norm.pdf(0.703)
    assert br.expected_loss(STANDARD, compute_loss, 0).value == pytest.approx(expected, rel=1e-7)


def test_quadrature_finds_threshold_near_pole_of_density():
    result = br.expected_loss(br.Beta(0.01, 5), lambda t, a: 1e6 * ((t**0.5 > 1e-20) & (t**0.5 < 1.001e-20)), 0)
    assert result.value == pytest.approx(1e6 * np.diff(stats.beta(0.01, 5).cdf([1e-40, 1.001e-20**2]))[0], rel=1e-8)


def test_constant_segments_need_few_evaluations():
    counts = []

    def compute_loss(t, a):
        counts.append(np.size(t))
        return np.where(a > 0.5, 1.0 * (t < 0), 3.0 * (t > 0))

    result = br.bayes_estimate(STANDARD, compute_loss)
    assert (result.action > 0.5, result.expected_loss) == (True, pytest.approx(0.5))
    assert sum(counts) < 9000  # about a dozen integrals of 400 points, and the quantile approximation


def test_args_are_not_traced_as_threshold_in_theta():
    """A threshold would be searched at far more actions, and its error would come from the bootstrap."""
    draws = np.random.default_rng(0).normal(size=(4, 1000, 20))

    def compute_loss(demand, order, margin):
        return np.maximum(margin * (demand - order), order - demand)

    with_args = br.bayes_estimate(draws, compute_loss, args=(np.full(20, 4.3),))
    with_constant = br.bayes_estimate(draws, lambda demand, order: compute_loss(demand, order, 4.3))
    assert np.array_equal(with_args.action, with_constant.action)
    assert np.array_equal(with_args.mcse, with_constant.mcse)

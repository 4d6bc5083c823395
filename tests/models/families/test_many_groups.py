"""Rows in many groups, with labels of each kind, against exact arithmetic and SciPy."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import bayesrule as br
from bayesrule.inputs.labels import is_blank, normalize_label

GROUPS, ROWS = 40, 600
NAMES = np.array([f"shop {number:02}" for number in range(GROUPS)], dtype=object)
CONTAINERS = {
    "integers": lambda codes: 7 * codes - 100,
    "objects": lambda codes: NAMES[codes],
    "text": lambda codes: pd.Series(NAMES[codes], dtype="str"),
    "nullable text": lambda codes: pd.Series(NAMES[codes], dtype="string"),
    "categories": lambda codes: pd.Categorical(NAMES[codes], ["unused", *NAMES]),
    "polars text": lambda codes: pl.Series(NAMES[codes].tolist()),
    "polars enum": lambda codes: pl.Series(NAMES[codes].tolist(), dtype=pl.Enum(NAMES.tolist())),
}


def simulate_sample(offset=0.0):
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.arange(ROWS) % GROUPS)
    return offset + codes + rng.normal(size=ROWS), codes, rng


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_group_means_are_accurate_at_large_offset(container):
    y, codes, _ = simulate_sample(offset=1e12)
    labels, half = container(codes), ROWS // 2
    single_fit = br.NormalMeanModel(y, groups=labels)
    updated_fit = br.NormalMeanModel(y[:half], groups=labels[:half]).update(y[half:], groups=labels[half:])
    exact = [np.array([Fraction(value) for value in y[codes == group]]) for group in range(GROUPS)]
    means = [float(values.mean()) for values in exact]
    errors = [float(np.sum((values - values.mean()) ** 2) / (len(values) - 1) / len(values)) ** 0.5 for values in exact]
    for model in (single_fit, updated_fit):
        distribution = model.marginal("mu")
        assert list(distribution.mu.group.values) == list(container(np.arange(GROUPS)))
        np.testing.assert_allclose(distribution.mu, means, rtol=1e-15)  # a few ulps
        np.testing.assert_allclose(
            distribution.sigma, errors, rtol=1e-13
        )  # a mean's rounding, left in, would cost 1e-8


@pytest.mark.parametrize("varies", [False, True])
def test_known_sigmas_weight_rows_in_each_group(varies):
    y, codes, rng = simulate_sample()
    sigma = rng.uniform(0.5, 3, ROWS) if varies else np.full(ROWS, 2.5)
    model = br.NormalMeanModel(y, sigma, br.Normal(0, 30), groups=codes)
    precision = np.bincount(codes, sigma**-2.0) + 30**-2.0
    np.testing.assert_allclose(model.posterior.mu, np.bincount(codes, y / sigma**2) / precision, rtol=1e-12)
    np.testing.assert_allclose(model.posterior.sigma, precision**-0.5, rtol=1e-12)
    distributions = [
        stats.multivariate_normal(cov=np.diag(sigma[codes == group] ** 2) + 30**2) for group in range(GROUPS)
    ]
    evidence = sum(distribution.logpdf(y[codes == group]) for group, distribution in enumerate(distributions))
    assert np.sum(model.log_evidence) == pytest.approx(evidence, rel=1e-10)


def test_pooled_binomial_evidence_includes_each_row():
    _, codes, rng = simulate_sample()
    trials = rng.integers(0, 4, ROWS)  # so that rows are empty, all one way, or mixed
    successes = rng.binomial(trials, codes / GROUPS)
    model = br.BetaBinomialModel(successes, trials, groups=codes)
    log_beta = special.betaln(1 + np.bincount(codes, successes), 1 + np.bincount(codes, trials - successes))
    evidence = np.log(special.comb(trials, successes)).sum() + log_beta.sum()
    assert np.sum(model.log_evidence) == pytest.approx(evidence, rel=1e-12)


def test_label_normalisation_fast_path_matches_general_path():
    """A trailing space changes no spelling, but makes a label take the general path."""
    rng, letters = np.random.default_rng(0), list("aB7 _.:/@-,*\n\u00df\u00a0\u200b")
    labels = ["".join(rng.choice(letters, size)) for size in rng.integers(1, 6, 3000)]
    spellings = [normalize_label(label + " ") for label in labels]
    assert [normalize_label(label) for label in labels] == spellings
    assert is_blank(pd.Index(labels)).tolist() == [not spelling for spelling in spellings]

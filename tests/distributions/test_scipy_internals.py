"""These tests fail if SciPy changes a private name that ``bayesrule.distributions.scipy.internals`` relies on."""

import numpy as np
import pytest
from scipy import stats

from bayesrule.distributions.scipy import internals


def test_has_generic_cdf_identifies_family_without_formula():
    assert internals.has_generic_cdf(stats.logser)
    assert not internals.has_generic_cdf(stats.poisson)


def test_unexported_classes_keep_their_names():
    assert type(stats.multivariate_normal()).__name__ == internals.MULTIVARIATE_NORMAL_CLASS
    assert type(stats.multivariate_t()).__name__ == internals.MULTIVARIATE_T_CLASS
    assert type(stats.poisson_binom([0.2, 0.7])).__name__ == internals.POISSON_BINOMIAL_CLASS
    assert internals.DISCRETE_VARIABLE_CLASS in [base.__name__ for base in stats.Binomial.__mro__]


@pytest.mark.parametrize(
    ("variable", "density_method"),
    [(stats.Uniform(a=[0, 1], b=[5, 9]), "logpdf"), (stats.Binomial(n=[10, 20], p=0.3), "pmf")],
    ids=["continuous", "discrete"],
)
def test_adapter_overrides_are_called_by_scipy(variable, density_method):
    family, index = internals.adapt_random_variable(variable)
    x = np.array([[2.0], [4.0]])
    q = np.array([[0.1], [0.8]])
    # Exact equality shows that SciPy called the override, and not its generic numerical method.
    np.testing.assert_array_equal(family.cdf(x, index), variable.cdf(x))
    np.testing.assert_array_equal(family.sf(x, index), variable.ccdf(x))
    np.testing.assert_array_equal(family.ppf(q, index), variable.icdf(q))
    np.testing.assert_array_equal(family.isf(q, index), variable.iccdf(q))
    np.testing.assert_array_equal(getattr(family, density_method)(x, index), getattr(variable, density_method)(x))
    np.testing.assert_array_equal(family.support(index), variable.support())
    np.testing.assert_array_equal(family.stats(index), (variable.mean(), variable.variance()))

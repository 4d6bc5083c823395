"""Every use of a private name of ``scipy.stats``. ``tests/distributions/test_scipy_internals.py`` fails if one changes.

Most of this module adapts SciPy's random variables, such as ``stats.Normal`` and ``stats.Mixture``, to the interface
of ``rv_continuous`` and ``rv_discrete``. Importing ``scipy.stats`` is slow, so import this module lazily.
"""

from functools import partialmethod
from typing import Any

import numpy as np
from scipy import stats

from bayesrule._types import Array

# SciPy does not export these classes, so they are identified by name.
MULTIVARIATE_NORMAL_CLASS = "multivariate_normal_frozen"
MULTIVARIATE_T_CLASS = "multivariate_t_frozen"
POISSON_BINOMIAL_CLASS = "poisson_binomial_frozen"
DISCRETE_VARIABLE_CLASS = "DiscreteDistribution"


def has_generic_cdf(family: Any) -> bool:
    """Return whether a discrete ``family`` has no formula for its CDF, so that SciPy sums every mass up to x."""
    return type(family)._cdf is stats.rv_discrete._cdf


class _VariableAdapter:
    """The methods that a SciPy family must override, delegated to a random ``variable``.

    The variable holds all its elements and cannot be indexed. So the family's one parameter is a flat element index.
    """

    variable: Any

    def _call_method(self, method: str, x: Array, index: Array) -> Array:
        """Return the variable's ``method`` at each value of ``x``, for the element at the corresponding ``index``."""
        x, index = np.broadcast_arrays(x, index)
        shape = np.shape(self.variable.support()[0])
        column = index.ravel().astype(int)
        # Scatter x into a table with a column per element. The padding, 0.5, is a valid argument of every method.
        order = np.argsort(column, kind="stable")
        row = np.empty(len(column), dtype=int)
        row[order] = np.arange(len(column)) - np.searchsorted(column[order], column[order])
        table = np.full((row.max(initial=0) + 1, int(np.prod(shape))), 0.5)
        table[row, column] = x.ravel()
        values = getattr(self.variable, method)(table.reshape(-1, *shape))
        return np.reshape(values, table.shape)[row, column].reshape(x.shape)

    _cdf = partialmethod(_call_method, "cdf")
    _sf = partialmethod(_call_method, "ccdf")
    _ppf = partialmethod(_call_method, "icdf")
    _isf = partialmethod(_call_method, "iccdf")

    def _argcheck(self, index: Array) -> Array:
        return ~np.isnan(self._get_support(index)[0])

    def _get_support(self, index: Array) -> tuple[Array, Array]:
        low, high = self.variable.support()
        return _take_flat(low, index), _take_flat(high, index)

    def _stats(self, index: Array) -> tuple[Array, Array, None, None]:
        return _take_flat(self.variable.mean(), index), _take_flat(self.variable.variance(), index), None, None


def _take_flat(values: Any, index: Array) -> Array:
    return np.ravel(values)[np.asarray(index, dtype=int)]


class _ContinuousAdapter(_VariableAdapter, stats.rv_continuous):  # type: ignore[misc]
    _logpdf = partialmethod(_VariableAdapter._call_method, "logpdf")


class _DiscreteAdapter(_VariableAdapter, stats.rv_discrete):  # type: ignore[misc]
    _pmf = partialmethod(_VariableAdapter._call_method, "pmf")


def adapt_random_variable(variable: Any) -> tuple[Any, Array]:
    """Return a SciPy family, and the value of its parameter for each element of the random ``variable``."""
    is_discrete = any(base.__name__ == DISCRETE_VARIABLE_CLASS for base in type(variable).__mro__)
    family = (_DiscreteAdapter if is_discrete else _ContinuousAdapter)(name=type(variable).__name__, shapes="index")
    family.variable = variable
    low = variable.support()[0]
    return family, np.arange(float(np.size(low))).reshape(np.shape(low))

"""Linear regression."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesrule._types import Numbers, Table
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.covariance import Covariance
from bayesrule.distributions.families.labelling import label_marginals
from bayesrule.distributions.families.multivariate import MvNormal, MvStudentT
from bayesrule.distributions.families.noise_priors import Flat, NormalInverseGamma
from bayesrule.distributions.families.univariate import Normal
from bayesrule.inputs.arrays import LabelledArray, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.regression import Chunk, read_chunk, read_design_matrix, read_prediction_rows
from bayesrule.models.base import Origin
from bayesrule.models.families.gaussian import GaussianModel, collapse_constant, read_sigma
from bayesrule.models.families.gaussian_pymc import RegressionRows
from bayesrule.models.priors import by_group
from bayesrule.models.priors import gaussian as gaussian_priors
from bayesrule.models.priors.gaussian import GaussianPriors, RegressionPrior, Sigma
from bayesrule.posteriors.gaussian.posterior import GaussianPosterior
from bayesrule.posteriors.gaussian.statistics import Statistics

if TYPE_CHECKING:
    from bayesrule.inputs.formulas.design import Design


class LinearModel(GaussianModel):
    """``y ~ Normal(X @ beta, sigma)``.

    Parameters
    ----------
    X : matrix or data frame
        Used as given: no intercept is added. Column names label the dimension ``coef``.
    y : array
        The response. Labelled rows are matched to those of ``X`` by label.
    sigma : float, array or PyMC distribution, optional
        The noise standard deviation, for all rows or for each. It is a variable if it is left out, or if it is given a
        prior, such as ``pm.HalfNormal.dist(10)``.
    prior : Flat, Normal, MvNormal, NormalInverseGamma or dict
        ``NormalInverseGamma`` needs sigma left out. Beside the others, a sigma that is left out has the density
        1 / sigma. A dict maps each coefficient's name to a ``Normal``.
    missing : {"raise", "drop"}
        Whether a row with a missing value is an error or is left out.

    Attributes
    ----------
    dropped : int
        How many rows ``missing="drop"`` left out.

    Examples
    --------
    >>> X = [[1, -1], [1, 0], [1, 1], [1, 2]]
    >>> br.LinearModel(X, [0, 1, 3, 4], sigma=1, prior=br.Normal(0, 1)).posterior.mean().values.round(3)
    array([1.097, 1.258])
    """

    prior: RegressionPrior
    _name = "beta"
    _element_noun = "coefficients"
    _sigma_axes = Axes()
    _new_row_weight = None
    _design: "Design | None"
    # The columns that later rows are matched to. If the first X had no names, the first X that has them sets them.
    _columns: Axes

    def __init__(
        self,
        X: Numbers,
        y: Numbers,
        sigma: Sigma = None,
        prior: RegressionPrior | Mapping[Any, Normal] = by_group.FLAT,
        *,
        missing: str = "raise",
    ) -> None:
        priors = gaussian_priors.read_regression_priors(prior, sigma)
        basis = _get_prior_design(priors.coefficient_prior)
        if basis is not None and (basis.terms.is_data_dependent or basis.response.is_data_dependent):
            raise basis.build_basis_error("whose levels or transforms were fixed by its own data, which X cannot show")
        self._initialise_model(read_chunk(*_read_arrays(X, y), read_sigma(priors.known_sigma), missing), priors, None)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Table,
        sigma: Sigma = None,
        prior: RegressionPrior | Mapping[Any, Normal] = by_group.FLAT,
        *,
        missing: str = "raise",
        context: Mapping[str, object] | None = None,
    ) -> LinearModel:
        """Build X and y with a formulaic formula. These data fix its levels and stateful transforms.

        Parameters
        ----------
        formula : str
            Such as ``"np.log(y) ~ x * C(kind)"``. Put a name with spaces in backticks.
        data : data frame
            pandas, polars, an xarray Dataset, or a dict of columns.
        sigma, prior, missing
            As for the constructor.
        context : dict, optional
            Your own functions or constants that the formula names.

        Examples
        --------
        >>> data = {"y": [0, 1, 3, 4], "x": [-1, 0, 1, 2]}
        >>> br.LinearModel.from_formula("y ~ x", data).summary()["mean"].round(2).to_dict()
        {'beta[Intercept]': 1.3, 'beta[x]': 1.4, 'sigma': 0.56}
        """
        from bayesrule.inputs.formulas.design import Design

        priors = gaussian_priors.read_regression_priors(prior, sigma)
        # Under a flat prior, a level that no row has would leave the posterior improper.
        seen_only, basis = isinstance(priors.coefficient_prior, Flat), _get_prior_design(priors.coefficient_prior)
        design, chunk = Design.fit_formula(
            formula, data, context or {}, read_sigma(priors.known_sigma), missing, seen_only, basis
        )
        model = cls.__new__(cls)
        model._initialise_model(chunk, priors, design)
        return model

    def _initialise_model(self, chunk: Chunk, priors: GaussianPriors, design: "Design | None") -> None:
        prior, sigma = priors.coefficient_prior, priors.known_sigma
        axes = chunk.X.axes[1:].rename_dims("coef")
        if not isinstance(prior, Flat):
            axes = axes.adopt_labels("prior", prior.axes, "X")
        known_sigma = new_row_sigma = None
        if chunk.sigma is not None:
            # One number stays known even if there are no rows yet.
            known_sigma = collapse_constant(
                np.array([sigma], dtype=float) if np.isscalar(sigma) else chunk.sigma.values
            )
            new_row_sigma = np.array([np.nan if known_sigma.ndim else known_sigma])
        aligned_prior = gaussian_priors.align_coefficient_prior(prior, axes)
        self._set_attributes(
            prior=prior, dropped=chunk.dropped, _design=design, _columns=axes, _sigma_prior=priors.sigma_prior
        )
        self._build_posterior(aligned_prior, axes, _compute_statistics(chunk), new_row_sigma)
        y, X = chunk.y.values.copy(), np.array(chunk.X.values)
        self._set_attributes(
            _origin=RegressionRows(
                aligned_prior, axes, chunk.y.axes.rename_dims("obs"), y, known_sigma, priors.sigma_prior, X
            )
        )

    def _to_distribution(self, posterior: GaussianPosterior) -> Distribution:
        fit = posterior.fit
        spread = Covariance(fit.inverse_factor[0], inverse_factor=fit.precision_factor[0])
        distribution: Distribution
        if posterior.sigma_is_unknown:
            distribution = NormalInverseGamma.from_dispersion(
                fit.mean[0], spread, self._axes, posterior.alpha, posterior.beta
            )
        else:
            distribution = MvNormal.from_dispersion(fit.mean[0], spread, self._axes)
        return distribution._set_attributes(_basis=self._design)

    def update(
        self,
        X: Numbers | Table | None = None,
        y: Numbers | None = None,
        sigma: Numbers | None = None,
        *,
        data: Table | None = None,
        missing: str = "raise",
    ) -> LinearModel:
        """Return a new model that includes these rows, and keeps only sufficient statistics.

        Call ``update(X, y)``, or ``update(data)`` on a model from a formula. ``sigma`` is that of the new
        rows; by default it is the model's.
        """
        if (X is None) == (data is None) or (y is None) == (self._design is None):
            raise TypeError("Call update(X, y) on a model from arrays, and update(data) on a model from a formula.")
        self._validate_sigma_available(sigma)
        known_sigma = read_sigma(self._sigma[0] if sigma is None and self._sigma is not None else sigma)
        columns = self._columns
        if self._design is not None:
            chunk = self._design.read_chunk(X if data is None else data, known_sigma, missing)
        else:
            new_X, new_y = _read_arrays(X, y)
            columns = columns.adopt_labels("X", new_X.axes[1:], "the model")
            chunk = read_chunk(self._align_columns(new_X), new_y, known_sigma, missing)
        new_sigma = self._sigma
        if chunk.sigma is not None and (chunk.sigma.values != self._sigma).any():
            new_sigma = np.array([np.nan])
        model = self._replace(dropped=self.dropped + chunk.dropped, _origin=Origin(), _columns=columns)
        return model._build_posterior(
            self._aligned_prior, self._axes, self._data.merge(_compute_statistics(chunk)), new_sigma
        )

    def _align_columns(self, X: LabelledArray) -> LabelledArray:
        """Return ``X`` with its columns matched by label to the model's coefficients."""
        return X.align_axes(X.axes[:1].rename_dims("obs") + self._columns, "the model (rows, coefficients)")

    def predictive(
        self, X: Numbers | Table, *, mean_response: bool = False, sigma: Numbers | None = None
    ) -> Distribution:
        """Return the joint distribution of ``y`` at new rows, along ``obs``.

        Parameters
        ----------
        X : matrix or data frame
            New rows. A model from a formula takes its columns by name: a frame, a dict of columns or a list of
            dicts. One row, given as a vector or as a dict of single values, gives a scalar distribution. A
            DataArray along ``coef`` is always read as rows of the design matrix.
        mean_response : bool
            Return the distribution of ``X @ beta``, without the noise.
        sigma : float or array, optional
            The known sigma of the new rows; by default, the model's.
        """
        if self._design is None or (isinstance(X, xr.DataArray) and "coef" in X.dims):
            rows, is_single_row = read_prediction_rows(X, self._columns)
            rows = self._align_columns(rows).require_finite()
        else:
            rows, is_single_row = self._design.read_prediction_rows(X)
        axes = rows.axes[:1].rename_dims("obs")
        noise = None if mean_response else self._compute_noise_scale(sigma, axes, "X")
        if self._sigma_prior:
            return self._integrated.build_predictive(rows.values, not mean_response, Axes() if is_single_row else axes)

        def build_predictive(posterior: GaussianPosterior) -> Distribution:
            mean = rows.values @ posterior.fit.mean[0]
            spread = Covariance(rows.values @ posterior.fit.inverse_factor[0], noise)
            if is_single_row:
                return label_marginals(
                    posterior.compute_linear_marginals(mean, spread.std(), np.zeros(1, dtype=int)), Axes()
                )
            if not posterior.sigma_is_unknown:
                return MvNormal.from_dispersion(mean, spread, axes)
            return MvStudentT.from_dispersion(
                2 * posterior.alpha, mean, spread.scale_deviations(posterior.typical_sigma[0]), axes
            )

        return self._named.posterior.mix_distributions(build_predictive)

    def _describe_model(self) -> list[str]:
        title, *details = super()._describe_model()
        return [title if self._design is None else f"{title}: {self._design.formula}", *details]


def _get_prior_design(prior: RegressionPrior) -> "Design | None":
    """Return the design that defines the coefficients of ``prior``, if it is the posterior of a formula."""
    return getattr(prior, "_basis", None)


def _read_arrays(X: Any, y: Any) -> tuple[LabelledArray, LabelledArray]:
    response = read_array("y", y).to_column()
    row_dim = y.dims[0] if isinstance(y, xr.DataArray) and isinstance(X, xr.DataArray) and y.ndim else "obs"
    return read_design_matrix(X, str(row_dim)), response


def _compute_statistics(chunk: Chunk) -> Statistics:
    weight = np.broadcast_to(1.0, chunk.y.axes.shape) if chunk.sigma is None else 1 / chunk.sigma.values
    return Statistics.from_rows(chunk.X.values, chunk.y.values, weight)

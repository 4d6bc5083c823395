"""The entry points for a user's ``pm.Model`` or ``bambi.Model``."""

from typing import Protocol, TypeGuard

from bayesrule.models.base import ConjugateModel, get_named_posterior
from bayesrule.models.named import NamedPosterior


class PyMCModel(Protocol):
    """A ``pm.Model``. It is a protocol, so that evaluating an annotation does not import PyMC."""

    @property
    def free_RVs(self) -> object: ...


class BambiModel(Protocol):
    """A ``bambi.Model``."""

    @property
    def center_predictors(self) -> bool: ...


type Model = ConjugateModel | PyMCModel | BambiModel


def _is_package_model(candidate: object, *prefixes: str) -> bool:
    # Classes are compared by name, so that the package need not be imported.
    return any(base.__name__ == "Model" and base.__module__.startswith(prefixes) for base in type(candidate).__mro__)


def is_model(candidate: object) -> TypeGuard[Model]:
    return isinstance(candidate, ConjugateModel) or _is_package_model(candidate, "pymc.", "bambi.")


def from_pymc(pm_model: PyMCModel | BambiModel) -> ConjugateModel:
    """Find the posterior of a PyMC model without MCMC, with the model's names and coords.

    The largest conjugate block has a closed form. Up to six other unknowns are integrated numerically.

    Parameters
    ----------
    pm_model : pm.Model or bambi.Model
        It is read with its current data and is not changed. A Bambi model has the variables of its own trace.

    Returns
    -------
    ConjugateModel

    Raises
    ------
    NotConjugateError
        If more than six dependent unknowns remain, or they cannot be integrated accurately.
    ImproperPosteriorError
        If the posterior is not a probability distribution.
    """
    if isinstance(pm_model, ConjugateModel) or not is_model(pm_model):
        raise TypeError(f"from_pymc needs a pm.Model or a bambi.Model, not {type(pm_model).__name__}.")
    from bayesrule.recognition.bambi_models import convert_bambi_model
    from bayesrule.recognition.recognise import recognise_model

    return (
        recognise_model(pm_model)
        if _is_package_model(pm_model, "pymc.")
        else recognise_model(*convert_bambi_model(pm_model))
    )


def to_conjugate_model(model: Model) -> ConjugateModel:
    """Return ``model`` if it is a ``ConjugateModel``, and otherwise the result of ``from_pymc``."""
    if not is_model(model):
        raise TypeError(f"model must be a bayesrule model, a pm.Model or a bambi.Model, not {type(model).__name__}.")
    return model if isinstance(model, ConjugateModel) else from_pymc(model)


def read_model(model: Model) -> NamedPosterior:
    return get_named_posterior(to_conjugate_model(model))

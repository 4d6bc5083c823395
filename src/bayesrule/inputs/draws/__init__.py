"""Read posterior draws from any supported container, with the chain, draw and element labels that it records."""

import xarray as xr

from bayesrule._types import Numbers, Table
from bayesrule.inputs.draws.source import Draws
from bayesrule.inputs.draws.variable import Chains
from bayesrule.inputs.draws.weights import Weighted

# A trace, a Dataset or DataArray, a dict of arrays (chain, draw, ...), one such array, a data frame, or any
# of those with weights.
type DrawsLike = xr.DataTree | Table | Numbers | Weighted

__all__ = ["Chains", "Draws", "DrawsLike"]

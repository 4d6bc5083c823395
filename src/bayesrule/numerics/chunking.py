"""Process a long axis in chunks, or inspect a few of its elements."""

import numpy as np

from bayesrule._types import Array

# The temporary arrays of a chunk with this many values stay in the processor's cache.
CACHE_VALUE_COUNT = 2**17
# A chunk with this many values amortises a costly call, and keeps each temporary array to 16 MB.
MEMORY_VALUE_COUNT = 2**21
# A property of a whole array, such as repetition among its draws, is tested on this many of its elements.
PROBE_COUNT = 4


def slice_chunks(item_count: int, values_per_item: int = 1, max_values: int = CACHE_VALUE_COUNT) -> list[slice]:
    """Return slices that cover ``item_count`` items. Each has at most ``max_values`` values, or one item."""
    length = max(1, max_values // max(1, values_per_item))
    return [slice(start, start + length) for start in range(0, item_count, length)]


def select_probe_indices(element_count: int, probe_count: int = PROBE_COUNT) -> Array:
    """Return up to ``probe_count`` distinct indices, evenly spaced from the first element to the last."""
    return np.unique(np.linspace(0, element_count - 1, probe_count).astype(int))

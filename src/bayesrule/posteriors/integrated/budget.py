"""The evaluation budget of numerical integration: limits on its time and memory, and a progress bar.

Cost is measured in *steps*. One step computes one number at one lattice node.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrule._start_method import preserve_start_method
from bayesrule._types import Array
from bayesrule.numerics.chunking import MEMORY_VALUE_COUNT, slice_chunks
from bayesrule.numerics.lattice.errors import IntegrationError

# The limit for one query, such as a marginal or the evidence. It takes a few minutes.
MAX_STEPS = 5_000_000_000
# A lower bound on the nodes of a lattice, by its dimension.
MIN_NODES = {1: 1_000, 2: 3_000, 3: 10_000, 4: 30_000, 5: 100_000, 6: 400_000}
# The lattice's own overhead.
OVERHEAD_STEPS_PER_NODE = 100
# The lines that screen a density for a narrow mode take this many steps in total, with at most this many knots each.
SCREENING_STEPS = 1_000_000
MAX_SCREENING_KNOTS = 4096
PROGRESS_DELAY_SECONDS = 3


@dataclass
class _Query:
    """The progress bar of a running query, and the steps that it has used."""

    progress_bar: Any
    step_count: int = 0


_current_query: ContextVar[_Query | None] = ContextVar("current_query", default=None)


@dataclass(frozen=True)
class EvaluationBudget:
    """The budget for a density of ``dim`` coordinates, whose evaluation at one node takes ``density_steps``."""

    density_steps: int
    dim: int

    @property
    def _steps_per_node(self) -> int:
        return self.density_steps + OVERHEAD_STEPS_PER_NODE

    @property
    def screening_knot_count(self) -> int:
        return min(MAX_SCREENING_KNOTS, SCREENING_STEPS // (self._steps_per_node * self.dim))

    def _validate_step_count(self, step_count: int) -> None:
        if step_count > MAX_STEPS:
            raise IntegrationError(
                f"at {self._steps_per_node:,} steps per node it would exceed the limit of {MAX_STEPS:,} steps"
            )

    def validate_minimum_cost(self) -> None:
        """Raise ``IntegrationError`` if even the smallest lattice would exceed ``MAX_STEPS``."""
        self._validate_step_count(self.density_steps * MIN_NODES[self.dim])

    @contextmanager
    def track_query(self) -> Iterator[None]:
        """Count the steps of one query, and show its progress. A nested query counts as part of the outer one."""
        from tqdm import tqdm

        if _current_query.get() is not None:
            yield
            return
        with preserve_start_method():
            bar = tqdm(desc="integrating", unit=" nodes", unit_scale=True, delay=PROGRESS_DELAY_SECONDS, leave=False)
        with bar, _current_query.set(_Query(bar)):
            yield

    def charge_nodes(self, node_count: int) -> None:
        """Add nodes to the running query, if there is one. Raise ``IntegrationError`` if it exceeds ``MAX_STEPS``."""
        if (query := _current_query.get()) is not None:
            query.progress_bar.update(node_count)
            query.step_count += node_count * self._steps_per_node
            self._validate_step_count(query.step_count)

    def evaluate_chunks(self, function: Callable[[Array], Array], rows: Array) -> Array:
        """Return ``function(rows)``, computed in chunks of bounded memory. Each row is charged as one node."""
        results = np.empty(0)
        for chunk in slice_chunks(len(rows), self._steps_per_node, MEMORY_VALUE_COUNT):
            self.charge_nodes(len(rows[chunk]))
            values = function(rows[chunk])
            if chunk.start == 0:
                results = np.empty((len(rows), *values.shape[1:]))
            results[chunk] = values
        return results

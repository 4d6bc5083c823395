"""Find the breakpoints of functions of one variable: their jumps, kinks and poles.

Each function is traced on a grid. Wherever a record changes sign, or a step record crosses an integer, the grid cell is
subdivided by regula falsi and bisection. One cell may hold many breakpoints, of several records, so every subinterval
with a change is kept. That is why an ordinary root finder, which keeps one bracket for each root, is not used.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.records import Records
from bayesrule.numerics.tracing.traced_array import Tape, get_tape, strip_trace

# Maps points (row, point), and the index of the function for each row, to values (row, point).
type RowFunction = Callable[[Array, Array], Array]

# A breakpoint is located to this fraction of the scale, which exceeds the rounding error of a record.
BREAKPOINT_PRECISION = 1e-12
# In one grid cell, a floor or a remainder is traced through this many steps. More are treated as a slope.
MAX_STEPS_PER_CELL = 256
# Bisection reaches the precision from any two floats within this many rounds.
MAX_BISECTION_ROUNDS = 64
# A row with more unresolved intervals than this is indistinguishable from noise, and is not refined further.
MAX_OPEN_INTERVALS = 2**14
# The extremum of a record is refined by at most this many parabolas, and only while each predicts this relative gain.
MAX_PARABOLA_ROUNDS = 12
MIN_PREDICTED_GAIN = 0.1


@dataclass(frozen=True, eq=False)
class BreakpointBrackets(Records):
    """For each breakpoint: its ``row``, its ``location``, and the ends ``below`` and ``above`` of its bracket."""

    row: Array
    below: Array
    location: Array
    above: Array

    def merge_runs(self, starts: Array) -> BreakpointBrackets:
        """Return one breakpoint for each run of consecutive ones. The runs begin at the indices ``starts``."""
        below, above = np.minimum.reduceat(self.below, starts), np.maximum.reduceat(self.above, starts)
        return BreakpointBrackets(self.row[starts], below, self.location[starts], above)

    def find_run_starts(self, by_row: bool = True) -> Array:
        """Return the first index of each run of sorted, overlapping brackets. With ``by_row``, a run has one row."""
        is_start = np.ones(len(self), dtype=bool)
        is_start[1:] = (self.below[1:] > self.above[:-1]) | ((self.row[1:] != self.row[:-1]) & by_row)
        return np.flatnonzero(is_start)


@dataclass(frozen=True, eq=False)
class BreakpointSearchResult:
    """The result of a search for breakpoints."""

    breakpoints: BreakpointBrackets
    # The function's values on the grid, and the tape of that evaluation.
    values: Array
    tape: Tape
    # For each (row, cell) of the grid, whether it had too many steps to locate them.
    exceeds_step_limit: Array


@dataclass(frozen=True, eq=False)
class _Intervals(Records):
    """Intervals that contain breakpoints. The records at their ends and ``crossing_counts`` are (interval, record)."""

    row: Array
    left: Array
    right: Array
    left_records: Array
    right_records: Array
    crossing_counts: Array
    tolerance: Array
    exceeds_step_limit: Array


class _NewRecordsError(Exception):
    """A branch that no grid point took made more records than the grid did, so the search must restart."""


class _Recorder:
    """Evaluates the records of a function as (row, point, record), in the order of ``Tape.records``."""

    def __init__(self, function: RowFunction, grid: Array) -> None:
        self.function = function
        self.values, self.tape = self._trace_function(grid, np.arange(len(grid)))
        self._resize_records([len(records) for records in _split_records(self.tape)])

    def _trace_function(self, x: Array, row: Array) -> tuple[Array, Tape]:
        tape = Tape(x.shape)
        values = self.function(tape.trace_array(x), row)
        tape.is_untraceable |= get_tape(values) is None
        return strip_trace(values), tape

    def _resize_records(self, counts: list[int]) -> None:
        """Set the number of records of each kind. The periodic records are the steps and the signs after them."""
        self.counts = counts
        self.step_count, self.periodic_count = counts[0], counts[0] + counts[1]
        self.grid_records = self._stack_records(_split_records(self.tape), self.tape.shape)

    def _stack_records(self, by_kind: list[list[Array]], shape: tuple[int, ...]) -> Array:
        """Return the records on one last axis, with each kind padded by NaN to its count."""
        stacked = np.full((sum(self.counts), *shape), np.nan)
        for start, records in zip((0, self.step_count, self.periodic_count), by_kind, strict=True):
            for index, record in enumerate(records, start):
                stacked[index] = record
        return np.moveaxis(stacked, 0, -1)

    def __call__(self, x: Array, row: Array) -> Array:
        by_kind = _split_records(self._trace_function(x, row)[1])
        counts = list(map(max, map(len, by_kind), self.counts, strict=True))
        if counts != self.counts:
            self._resize_records(counts)
            raise _NewRecordsError
        return self._stack_records(by_kind, x.shape)

    def count_crossings(self, records: Array) -> Array:
        """Return (row, point - 1, record): a lower bound on the crossings between consecutive points, or 0 at NaN.

        A sign record counts 2 for a change of sign, and 1 for reaching or leaving zero.
        """
        levels = np.sign(records)
        levels[..., : self.step_count] = np.floor(records[..., : self.step_count])
        return np.fmax(np.abs(levels[:, 1:] - levels[:, :-1]), 0)


def _split_records(tape: Tape) -> list[list[Array]]:
    """Return the records of each kind as arrays of ``tape.shape``. A record of a stacked array gives several."""
    rank = len(tape.shape)
    by_kind = [[record for record in records if np.shape(record)[-rank:] == tape.shape] for records in tape.records]
    tape.is_untraceable |= sum(map(len, by_kind)) < sum(map(len, tape.records))
    return [[item for record in records for item in record.reshape(-1, *tape.shape)] for records in by_kind]


# The function is evaluated at poles and far in the tails, so it and its records may be infinite or NaN at any stage.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def find_traced_breakpoints(
    function: RowFunction, grid: Array, scale: Array, max_steps: Array | int = MAX_STEPS_PER_CELL
) -> BreakpointSearchResult:
    """Return the breakpoints of each row's function between the sorted points of ``grid``, which is (row, point).

    ``scale`` is a characteristic length for each row. ``max_steps`` limits the steps that are located in one cell.
    """
    recorder = _Recorder(function, grid)
    while True:
        try:
            intervals, exceeds_step_limit = _find_initial_intervals(recorder, grid, scale, max_steps)
            return BreakpointSearchResult(
                _refine_intervals(recorder, intervals), recorder.values, recorder.tape, exceeds_step_limit
            )
        except _NewRecordsError:
            continue


def _find_initial_intervals(
    recorder: _Recorder, grid: Array, scale: Array, max_steps: Array | int
) -> tuple[_Intervals, Array]:
    """Return the grid's intervals that contain a breakpoint, and whether each (row, cell) exceeds ``max_steps``."""
    records = recorder.grid_records
    counts = recorder.count_crossings(records)
    exceeds_step_limit = counts[..., : recorder.step_count].max(axis=-1, initial=0) > max_steps
    counts[exceeds_step_limit, : recorder.step_count] = 0
    has_crossing = counts.any(axis=-1)
    split_row, split_point = _find_double_crossings(recorder, grid)
    split_cell = (grid[split_row] < split_point[:, None]).sum(axis=1) - 1
    has_crossing[split_row, split_cell] = False

    def select_cells(row: Array, cell: Array) -> _Intervals:
        left, right = grid[row, cell], grid[row, cell + 1]
        # Near zero, where a distribution may concentrate its mass, the precision must be relative.
        tolerance = BREAKPOINT_PRECISION * np.minimum(scale[row], np.maximum(np.abs(left), np.abs(right)))
        end_records = records[row, cell], records[row, cell + 1]
        return _Intervals(row, left, right, *end_records, counts[row, cell], tolerance, exceeds_step_limit[row, cell])

    intervals = select_cells(*np.nonzero(has_crossing))
    if len(split_point):
        halves = _split_intervals(recorder, select_cells(split_row, split_cell), split_point[:, None])
        intervals = _Intervals.concatenate([intervals, halves])
    return intervals, exceeds_step_limit


def _find_double_crossings(recorder: _Recorder, grid: Array) -> tuple[Array, Array]:
    """Return the rows and points at which a record has crossed zero and will cross back, within one grid cell.

    The magnitude of such a record has a local minimum on the grid, which successive parabolic interpolation refines.
    """
    signs = recorder.grid_records[..., recorder.periodic_count :]
    rise = np.diff(signs, axis=1)
    row, point, record = np.nonzero((rise[:, :-1] * signs[:, 1:-1] < 0) & (rise[:, 1:] * signs[:, 1:-1] > 0))
    triple = point[:, None] + np.arange(3)
    sign = np.sign(signs[row, point + 1, record])
    x, distance = grid[row[:, None], triple], sign[:, None] * signs[row[:, None], triple, record[:, None]]
    rows, points = [row[:0]], [sign[:0]]
    for _ in range(MAX_PARABOLA_ROUNDS if len(row) else 0):
        vertex, curvature = fit_parabola(x, distance)
        is_active = curvature * (vertex - x[:, 1]) ** 2 > MIN_PREDICTED_GAIN * distance[:, 1]
        row, record, sign, x, distance, vertex = (item[is_active] for item in (row, record, sign, x, distance, vertex))
        if not len(row):
            break
        new_distance = sign * recorder(vertex[:, None], row)[np.arange(len(row)), 0, recorder.periodic_count + record]
        has_crossed = new_distance <= 0
        rows.append(row[has_crossed])
        points.append(vertex[has_crossed])
        x, distance = _bracket_minimum(np.column_stack([x, vertex]), np.column_stack([distance, new_distance]))
        distance[has_crossed] = np.nan
    return np.concatenate(rows), np.concatenate(points)


@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def fit_parabola(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the vertex and the second derivative of the parabola through each row of the (row, 3) arrays.

    The vertex is infinite or NaN if the points are collinear, coincident or not finite.
    """
    first_slope, second_slope = (np.diff(y) / np.diff(x)).T
    curvature = 2 * (second_slope - first_slope) / (x[:, 2] - x[:, 0])
    return (x[:, 0] + x[:, 1]) / 2 - first_slope / curvature, curvature


def _bracket_minimum(x: Array, y: Array) -> tuple[Array, Array]:
    """Of four points in each row, return the lower of the inner two with its neighbours, sorted by ``x``."""
    rows, order = np.arange(len(x))[:, None], np.argsort(x)
    x, y = x[rows, order], y[rows, order]
    triple = (y[:, 2] < y[:, 1])[:, None] + np.arange(3)
    return x[rows, triple], y[rows, triple]


def _refine_intervals(recorder: _Recorder, intervals: _Intervals) -> BreakpointBrackets:
    """Split the intervals around their secant roots and at their midpoints, until each is within its tolerance."""
    converged = [BreakpointBrackets(intervals.row[:0], *[intervals.left[:0]] * 3)]
    for _ in range(MAX_BISECTION_ROUNDS):
        if not len(intervals):
            break
        root = _compute_secant_roots(recorder, intervals)
        margin = np.maximum(intervals.tolerance, 2 * np.spacing(np.abs(root)))
        is_converged = intervals.right - intervals.left <= 3 * margin
        converged.append(BreakpointBrackets(intervals.row, intervals.left, root, intervals.right)[is_converged])
        is_active = ~is_converged & (np.bincount(intervals.row)[intervals.row] <= MAX_OPEN_INTERVALS)
        if not is_active.any():
            break
        intervals, root, margin = intervals[is_active], root[is_active], margin[is_active]
        left, right = intervals.left, intervals.right
        # Ends of the same sign may differ by many powers of ten.
        geometric_mean = np.sign(left) * np.sqrt(np.abs(left)) * np.sqrt(np.abs(right))
        midpoint = np.where(np.sign(left) == np.sign(right), geometric_mean, left / 2 + right / 2)
        points = np.sort(np.column_stack([root - margin, root + margin, midpoint]))
        intervals = _split_intervals(recorder, intervals, np.minimum(np.maximum(points, left[:, None]), right[:, None]))
    brackets = BreakpointBrackets.concatenate(converged)
    brackets = brackets[np.lexsort((brackets.location, brackets.row))]
    return brackets.merge_runs(brackets.find_run_starts())  # a breakpoint on a split point is found from both sides


def _compute_secant_roots(recorder: _Recorder, intervals: _Intervals) -> Array:
    """Return where the first record with a crossing has it, by linear interpolation. Of many steps, take the middle."""
    rows, record = np.arange(len(intervals)), (intervals.crossing_counts > 0).argmax(axis=1)
    left_value, right_value = intervals.left_records[rows, record], intervals.right_records[rows, record]
    middle_step = np.ceil((np.floor(left_value) + np.floor(right_value)) / 2)
    level = np.where(record < recorder.step_count, middle_step, 0.0)
    slope = (right_value - left_value) / (intervals.right - intervals.left)
    root = intervals.left + (level - left_value) / slope
    return np.where((root >= intervals.left) & (root <= intervals.right), root, intervals.left)


def _split_intervals(recorder: _Recorder, intervals: _Intervals, points: Array) -> _Intervals:
    """Split the intervals at the sorted ``points`` (interval, point), and return the parts that have a crossing."""
    x = np.column_stack([intervals.left, points, intervals.right])
    inner_records = recorder(points, intervals.row)
    records = np.concatenate([intervals.left_records[:, None], inner_records, intervals.right_records[:, None]], axis=1)
    counts = recorder.count_crossings(records)
    if intervals.exceeds_step_limit.any():
        # A sign after steps may cross zero at each of them. Keep no more crossings than the interval's ends showed.
        periodic = np.s_[intervals.exceeds_step_limit, ..., : recorder.periodic_count]
        counts[periodic] *= np.cumsum(counts[periodic], axis=1) <= intervals.crossing_counts[periodic][:, None]
    parent, part = np.nonzero(counts.any(axis=-1))
    return _Intervals(
        row=intervals.row[parent],
        left=x[parent, part],
        right=x[parent, part + 1],
        left_records=records[parent, part],
        right_records=records[parent, part + 1],
        crossing_counts=counts[parent, part],
        tolerance=intervals.tolerance[parent],
        exceeds_step_limit=intervals.exceeds_step_limit[parent],
    )

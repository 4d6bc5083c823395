"""The stopping rules of the shared refinement loop."""

import numpy as np

from bayesrule.numerics.quadrature.refinement import Panels, refine_panels

UNIT_INTERVALS = Panels.from_edges(np.array([[0.0, 0.0, 1.0], [0.0, 1.0, 1.0]]))


def test_refine_panels_stops_at_max_depth_and_covers_each_row():
    def evaluate_panels(panels, accepted):
        return panels, (panels.row == 0) & (panels.low <= 0.3) & (panels.high > 0.3)

    panels = refine_panels(UNIT_INTERVALS, evaluate_panels, max_depth=5, max_splits_per_row=1)
    assert np.bincount(panels.row).tolist() == [1 + 3 * 5, 1]
    assert np.bincount(panels.row, panels.width).tolist() == [1, 1]


def test_refine_panels_limits_splits_in_each_row_separately():
    def evaluate_panels(panels, accepted):
        return panels, (panels.row == 0) | (panels.low == 0)

    panels = refine_panels(UNIT_INTERVALS, evaluate_panels, max_depth=10, max_splits_per_row=16)
    assert np.bincount(panels.row).tolist() == [64, 1 + 3 * 10]

"""Each chart is invertible, and its log Jacobian matches finite differences."""

import numpy as np
import pytest

from bayesrule.numerics.lattice.charts import Chart, CholeskyChart, CholeskyRow, LevelSetChart, SinhChart

COORDINATES = np.random.default_rng(0).normal(size=(5, 3))
CHARTS = [
    Chart(),
    CholeskyChart((CholeskyRow(2, (0, 1)),)),
    SinhChart(1, 0.01),
    LevelSetChart(lambda points: np.sinh(points[:, 0]) + points[:, 1], np.array([1.0, 0.5, 0]), 0, 0.2, 1.0),
]


@pytest.mark.parametrize("chart", CHARTS, ids=lambda chart: type(chart).__name__)
def test_chart_is_invertible_with_correct_jacobian(chart: Chart):
    points, log_jacobian = chart.apply_with_jacobian(COORDINATES)
    np.testing.assert_allclose(chart.to_coordinates(points), COORDINATES, rtol=0, atol=1e-10)
    columns = [chart.to_points(COORDINATES + step) - chart.to_points(COORDINATES - step) for step in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(log_jacobian, np.linalg.slogdet(np.stack(columns, axis=-1) / 2e-4)[1], atol=1e-6)

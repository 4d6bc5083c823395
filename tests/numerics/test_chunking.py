"""Chunk slices and probe indices."""

import pytest

from bayesrule.numerics.chunking import select_probe_indices, slice_chunks


@pytest.mark.parametrize(
    ("item_count", "values_per_item", "expected_lengths"),
    [(0, 1, []), (7, 3, [3, 3, 1]), (2, 50, [1, 1]), (4, 0, [4])],
)
def test_slice_chunks_covers_each_item_once(item_count, values_per_item, expected_lengths):
    items = list(range(item_count))
    chunks = [items[chunk] for chunk in slice_chunks(item_count, values_per_item, max_values=10)]
    assert list(map(len, chunks)) == expected_lengths
    assert [item for chunk in chunks for item in chunk] == items


@pytest.mark.parametrize(("element_count", "expected"), [(1, [0]), (3, [0, 1, 2]), (100, [0, 33, 66, 99])])
def test_select_probe_indices_includes_both_ends(element_count, expected):
    assert select_probe_indices(element_count).tolist() == expected

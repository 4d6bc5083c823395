"""A table stored as a structure of arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Records:
    """Base class of dataclasses whose fields are arrays with one record per row. Indexing applies to every field."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*[column[index] for column in vars(self).values()])

    def __setitem__(self, index: Any, other: Self) -> None:
        for column, new_values in zip(vars(self).values(), vars(other).values(), strict=True):
            column[index] = new_values

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Return the records of all ``tables``, in order. A single table is returned without a copy."""
        if len(tables) == 1:
            return tables[0]
        return cls(*map(np.concatenate, zip(*(vars(table).values() for table in tables), strict=True)))

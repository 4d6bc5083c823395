"""Issue warnings that name the user's line."""

import warnings
from pathlib import Path

import numpy as np

# NumPy's ``errstate`` decorator adds a frame of its own.
SKIPPED_DIRECTORIES = (str(Path(__file__).parent), str(Path(np.__file__).parent))


def warn_at_call_site(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=SKIPPED_DIRECTORIES)

"""The public data sets in ../shared/data, beside the checkout."""

from pathlib import Path
from unittest import SkipTest

import numpy as np

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


def find_public_file(name):
    """Return the path of a data file, or raise ``SkipTest``, which skips a test and stops a benchmark."""
    path = DATA_DIRECTORY / name
    if not path.exists():
        raise SkipTest(f"the public data file ../shared/data/{name} is not beside this checkout")
    return path


def read_nist_dataset(name):
    """Return the design, the response, and the certified estimates and standard deviations of a NIST StRD problem."""
    lines = find_public_file(f"nist/{name}.dat").read_text(encoding="utf-8").splitlines()
    rows = [line.split() for line in lines[30:60]]
    certified = np.array([[row[0][1:], *row[1:3]] for row in rows if row and row[0][1:].isdigit()], dtype=float)
    powers, estimates, sds = certified.T
    y, x = np.loadtxt(lines[60:]).T
    return x[:, None] ** powers, y, estimates, sds

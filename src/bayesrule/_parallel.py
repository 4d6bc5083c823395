"""Run jobs in parallel with joblib, with a progress bar."""

from collections.abc import Callable, Sequence
from typing import Any

from bayesrule._start_method import preserve_start_method


@preserve_start_method()
def run_jobs[T](
    job: Callable[..., T], arguments: Sequence[tuple[Any, ...]], n_jobs: int, label: str, progressbar: bool
) -> list[T]:
    """Call ``job`` with each tuple of ``arguments``, and return the results in order. The bar appears after 2 s."""
    from joblib import Parallel, delayed
    from tqdm import tqdm

    results = Parallel(n_jobs=n_jobs, return_as="generator")(delayed(job)(*args) for args in arguments)
    return list(tqdm(results, desc=label, total=len(arguments), delay=2, disable=not progressbar, leave=False))

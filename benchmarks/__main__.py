"""Run a group of benchmarks, or one of them: uv run --group bench python -m benchmarks GROUP [NAME [OPTION ...]].

Each module of a group is one benchmark. Its ``main`` parses the options and prints Markdown tables.
"""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

GROUPS = ("speed", "accuracy", "calibration")


def list_benchmarks(group):
    return [module.name for module in pkgutil.iter_modules([Path(__file__).with_name(group)])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    group_parsers = parser.add_subparsers(dest="group", required=True)
    for group in GROUPS:
        group_parser = group_parsers.add_parser(group, help=", ".join(list_benchmarks(group)))
        group_parser.add_argument("name", nargs="?", choices=list_benchmarks(group), help="all by default")
        group_parser.add_argument("options", nargs=argparse.REMAINDER, help="passed to the benchmark")
    arguments = parser.parse_args()
    for name in [arguments.name] if arguments.name else list_benchmarks(arguments.group):
        print(f"\n### {arguments.group}: {name}\n", flush=True)
        sys.argv = [name, *arguments.options]
        importlib.import_module(f"benchmarks.{arguments.group}.{name}").main()


if __name__ == "__main__":
    main()

"""Run the notebooks, and then the answers to their exercises, which must print what their comments say."""

import argparse
import re
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def extract_answers(notebook):
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


def run_notebook(path, save):
    notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
    notebook.cells.append(nbformat.v4.new_code_cell(extract_answers(notebook)))
    NotebookClient(notebook, timeout=300, record_timing=False).execute()
    answers = notebook.cells.pop()
    if save:
        nbformat.write(notebook, path)
    printed = "".join(output.get("text", "") for output in answers.outputs).splitlines()
    if (expected := re.findall(r"^print\(.*\)  # (.*)$", answers.source, re.MULTILINE)) != printed:
        return f"{path.name}: its answers' comments say {expected}, but they print {printed}"
    print(f"{path.name}: {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ipynb")))
    parser.add_argument("--save", action="store_true", help="store the new outputs")
    arguments = parser.parse_args()
    if errors := [error for path in arguments.paths if (error := run_notebook(path, arguments.save))]:
        raise SystemExit("\n".join(errors))

"""Sphinx settings for the manual."""

import shutil
from pathlib import Path

project = html_title = "bayesrule"
extensions = ["myst_nb", "sphinx.ext.autodoc", "numpydoc"]
html_theme = "furo"
exclude_patterns = ["_build", "jupyter_execute"]
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
autodoc_typehints = "none"
numpydoc_show_class_members = False

# Sphinx reads only its source directory. The notebooks hold their outputs, so they are not run again.
DOCS = Path(__file__).parent
shutil.rmtree(DOCS / "tutorials", ignore_errors=True)
shutil.copytree(DOCS.parent / "notebooks", DOCS / "tutorials", ignore=shutil.ignore_patterns("*.py", ".*", "__*"))
nb_execution_mode = "off"

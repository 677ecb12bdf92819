"""Run the example notebooks, which are committed without outputs, and keep the outputs for the site.

The site reuses them until a notebook changes. Delete `.notebooks/` to see the effect of a change in the library.
"""

import hashlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_notebook

SAVED = Path(__file__).parents[1] / ".notebooks"


def run_notebooks(paths: Sequence[Path], claims: Mapping[str, str] | None = None) -> list[NotebookNode]:
    """Run notebooks in one kernel, which imports torch only once, and save them with their outputs.

    ``claims`` has for each notebook's stem an expression that must be true at its end.
    """
    notebooks = [nbformat.read(path, as_version=4) for path in paths]
    cells = []
    for path, notebook in zip(paths, notebooks, strict=True):
        checks = [new_code_cell(f"assert {claims[path.stem]}")] if claims else []
        cells += [*notebook.cells, *checks, new_code_cell("%reset -f")]
    together = new_notebook()
    together.cells.extend(cells)  # the same objects, so that each notebook gets its outputs
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(together, timeout=900).execute(cwd=folder)
    SAVED.mkdir(exist_ok=True)
    (SAVED / ".gitignore").write_text("*\n")
    for path, notebook in zip(paths, notebooks, strict=True):
        nbformat.write(notebook, saved_path(path))
    return notebooks


def saved_path(path: Path) -> Path:
    """Give the place of a notebook's copy with outputs, which changes when the notebook does."""
    return SAVED / f"{path.stem}-{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}.ipynb"

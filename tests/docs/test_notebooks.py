"""The notebooks run just before the site is built, which reuses their outputs."""

from pathlib import Path

import nbformat

from docs.notebooks import run_notebooks

NOTEBOOKS = sorted(Path(__file__).parents[2].glob("examples/*.ipynb"))
# What each notebook's text tells its reader to expect.
CLAIMS = {
    "train_an_agent": "agent.latest_scores['val_unseen']['sr'] > 50",
    "close_the_loop": "agent.latest_scores['val_unseen']['sr'] > 35",
    "try_an_idea": "torch.corrcoef(torch.stack([guesses.double(), metres_left(taught)]))[0, 1] > 0.8",
    "first_policy": "result.scores['sr'] > 70 > 40 > chance.scores['sr']",
}


def test_the_notebooks_run_and_do_what_they_say():
    for path in NOTEBOOKS:
        cells = nbformat.read(path, as_version=4).cells
        assert not any(cell.get("outputs") for cell in cells), f"Clear the outputs of {path.name}."
    cells = [cell for notebook in run_notebooks(NOTEBOOKS, CLAIMS) for cell in notebook.cells]
    shown = [output["data"] for cell in cells for output in cell.get("outputs", ()) if "data" in output]
    assert sum("image/png" in data for data in shown) == 4
    assert sum("<img" in data.get("text/html", "") for data in shown) == 4

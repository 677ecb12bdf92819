from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

EXAMPLES = Path(__file__).parents[2] / "examples"
# What each notebook's text tells its reader to expect.
CLAIMS = {
    "train_an_agent": "agent.latest_scores['val_unseen']['sr'] > 50",
    "close_the_loop": "agent.latest_scores['val_unseen']['sr'] > 35",
    "try_an_idea": "torch.corrcoef(torch.stack([guesses.double(), metres_left(taught)]))[0, 1] > 0.8",
}
# As a speaker's samples are under Lightning's default bar.
MESSAGE_UNDER_A_BAR = """
import rich.progress, vlnkit.utils.progress
with rich.progress.Progress():
    vlnkit.utils.progress.say("two\\nlines")
"""


def test_the_notebooks_run_and_do_what_they_say(tmp_path):
    cells = [new_code_cell(MESSAGE_UNDER_A_BAR)]
    for path in EXAMPLES.glob("*.ipynb"):  # in one kernel, which imports torch only once
        notebook = nbformat.read(path, as_version=4)
        assert not any(cell.get("outputs") for cell in notebook.cells), f"Clear the outputs of {path.name}."
        cells += [*notebook.cells, new_code_cell(f"assert {CLAIMS[path.stem]}"), new_code_cell("%reset -f")]
    executed = NotebookClient(new_notebook(cells=cells), timeout=300).execute(cwd=tmp_path)

    shown = [output["data"] for cell in executed.cells for output in cell.get("outputs", ()) if "data" in output]
    assert sum("image/png" in data for data in shown) == 4
    assert sum("<img" in data.get("text/html", "") for data in shown) == 4

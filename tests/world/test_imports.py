"""The lower layers run without torch. `lint-imports` checks the directions of imports."""

import subprocess
import sys
from importlib.metadata import version

from tests.world.drawn import load, save


def test_help_and_scoring_do_not_import_torch(demo_root, tmp_path):
    items = load(demo_root / "R2R/R2R_val_unseen.json")
    walks = save(tmp_path / "walks.json", [{"instr_id": f"{items[0]['path_id']}_0", "trajectory": items[0]["path"]}])
    sentences = save(tmp_path / "sentences.json", {item["path_id"]: "Go straight." for item in items})
    script = f"""
import contextlib, sys
from vlnkit.cli.main import main
for command in ([], ["features"], ["objects"], ["house"], ["follow"], ["demo"], ["download"], ["augment"]):
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
main(["--version"])
main(["check", {str(demo_root)!r}])
main(["recipes", "r2r-wpcl"])
main(["score", {str(walks)!r}, "--root", {str(demo_root)!r}, "--partial"])
main(["score-instructions", {str(sentences)!r}, "--root", {str(demo_root)!r}])
print("torch" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert f"vlnkit {version('vlnkit')}\n" in output and "spl" in output and "cider" in output
    assert output.split()[-1] == "False"

"""``world`` is the bottom of the package: imports point one way, and the lower layers run without torch."""

import ast
import subprocess
import sys
from pathlib import Path

import vlnkit
from tests.world.drawn import load, save

LAYERS = [
    {"errors", "disk", "progress", "hub", "hardware", "recipes", "yaml_files", "classes", "devices"},
    {"world"},
    {"files"},
    {"metrics", "perception", "viz"},
    {"data"},
    {"training"},
    {"agent", "speaker"},
    {"augment"},
    {"demo"},
    {"cli"},
    {"__init__", "__main__"},
]


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (name.split(".")[1] for name in names if name.startswith("vlnkit."))


def test_imports_point_one_way():
    package = Path(vlnkit.__file__).parent
    height = {part: number for number, layer in enumerate(LAYERS) for part in layer}
    imports = {
        (file.relative_to(package).parts[0].removesuffix(".py"), part)
        for file in package.rglob("*.py")
        for part in imported_parts(file)
    }
    assert ("files", "world") in imports
    assert {(user, used) for user, used in imports if user != used and 0 < height[used] >= height[user]} == set()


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
main(["check", {str(demo_root)!r}])
main(["recipes", "r2r-wpcl"])
main(["score", {str(walks)!r}, "--root", {str(demo_root)!r}, "--partial"])
main(["score-instructions", {str(sentences)!r}, "--root", {str(demo_root)!r}])
print("torch" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "spl" in output and "cider" in output
    assert output.split()[-1] == "False"

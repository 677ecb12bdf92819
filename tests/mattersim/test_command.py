"""`vlnkit mattersim` writes a file that stands alone."""

import ast
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from tests.cli.running import refusal, vlnkit

WALK = """
import sys, MatterSim
sim = MatterSim.Simulator()
sim.setNavGraphPath(sys.argv[1])
sim.setRestrictedNavigation(False)
sim.newRandomEpisode([sys.argv[2]])
sim.makeAction([1], [0], [0])
print(sim.getState()[0].step)
"""


def test_the_file_runs_without_any_package(demo_root, tmp_path):
    vlnkit("mattersim", tmp_path / "build")
    graph = next(demo_root.glob("connectivity/*_connectivity.json"))
    command = [sys.executable, "-ES", "-c", WALK, graph.parent, graph.name.removesuffix("_connectivity.json")]
    assert subprocess.check_output(command, cwd=tmp_path / "build", text=True) == "1\n"


def test_the_file_has_only_the_syntax_and_types_of_an_old_python(tmp_path):
    vlnkit("mattersim", tmp_path)
    for node in ast.walk(ast.parse((tmp_path / "MatterSim.py").read_text(), feature_version=(3, 6))):
        assert not isinstance(node, ast.BitOr)
        if isinstance(node, ast.Subscript):
            assert ast.unparse(node.value) not in ("list", "dict", "tuple", "set")


def test_it_replaces_only_its_own_file_unless_asked(tmp_path, capsys):
    out = tmp_path / "MatterSim.py"
    vlnkit("mattersim", tmp_path)
    vlnkit("mattersim", tmp_path)
    written = out.read_text()
    out.write_text("mine")
    assert "--overwrite" in refusal(capsys, "mattersim", tmp_path)
    assert out.read_text() == "mine"
    vlnkit("mattersim", tmp_path, "--overwrite")
    assert out.read_text() == written


@pytest.mark.parametrize("suffix", EXTENSION_SUFFIXES)
def test_it_refuses_a_folder_where_the_compiled_simulator_would_win(tmp_path, capsys, suffix):
    (compiled := tmp_path / f"MatterSim{suffix}").touch()
    assert compiled.name in refusal(capsys, "mattersim", tmp_path)
    assert "is a file" in refusal(capsys, "mattersim", compiled)

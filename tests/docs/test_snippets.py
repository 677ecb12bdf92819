"""Run the manual's ``python`` and ``bash`` snippets. Of the others, check the names that they use."""

import ast
import io
import re
import shlex
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path

import pytest

from tests.cli.running import vlnkit
from vlnkit.cli.main import OTHER_COMMANDS, TRAINER_COMMANDS
from vlnkit.recipes import recipe_names

REPOSITORY = Path(__file__).parents[2]
PAGES = sorted([REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md", *REPOSITORY.glob("docs/*.md")])
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
# In place of LXMERT and PREVALENT's instructions.
PRETRAINING = ["--init_from=best_val_unseen", "--data.extra_annotations=[]"]


def snippets(page, *languages):
    """Give each snippet's language and code. Blank lines in front make a traceback name the page's line."""
    text = page.read_text(encoding="utf-8")
    fences = (fence for fence in FENCE.finditer(text) if fence[1] in languages)
    return [(fence[1], "\n" * text.count("\n", 0, fence.start(2)) + fence[2]) for fence in fences]


def run_commands(script):
    for words in filter(None, (shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines())):
        program, command, *arguments = words
        assert program == "vlnkit" and command not in ("download", "demo"), f"Fence this as sh: {shlex.join(words)}"
        if command == "fit":
            arguments += ["--data.batch_size=2", *(PRETRAINING if any("-pretrain" in one for one in words) else [])]
        if command == "augment" and "--paths" in arguments:
            arguments += ["--paths=25"]
        vlnkit(command, *arguments)


@cache
def options_of(command):
    with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
        vlnkit(command, "--help")
    return set(re.findall(r"--[\w.-]*\w", shown.getvalue()))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page, "python", "bash")], ids=lambda page: page.stem
)
def test_a_pages_snippets_run(page, page_folder):
    names = {"__name__": "__main__"}
    for language, code in snippets(page, "python", "bash"):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            run_commands(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_names_only_what_exists(page):
    for _, code in snippets(page, "py"):
        imports = [node for node in ast.parse(code, page).body if isinstance(node, ast.ImportFrom)]
        exec(compile(ast.Module(imports, []), page, "exec"), {})
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    scripts = "\n".join(code for _, code in FENCE.findall(text))
    lines = re.findall(r"(?<!from )\bvlnkit ([a-z][\w-]*)([^#&\n]*)", scripts)
    lines += re.findall(r"`vlnkit ([a-z][\w-]*)([^`]*)`", FENCE.sub("", text))
    for command, rest in lines:
        assert command in TRAINER_COMMANDS | OTHER_COMMANDS
        flags = re.findall(r"(?<!\S)--(?!model\.|data\.|trainer\.\w+\.)[\w.-]*\w", rest)  # those depend on a class
        assert set(flags) <= options_of(command), f"vlnkit {command}{rest}"
    assert set(re.findall(r"--config ((?:r2r|reverie|soon)-[\w-]+)(?![\w<.-])", text)) <= set(recipe_names())

"""Bring the files outside docs/ into the site, so that the same relative links work there and on GitHub.

Notebooks get their outputs, and equations become MathML, which a browser draws without a script.
"""

import html
import re
from pathlib import Path

import nbformat
from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import get_plugin_logger
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from nbformat import NotebookNode
from notebooks import run_notebooks, saved_path

REPOSITORY = Path(__file__).parents[1]
OUTSIDE = ("*.md", "LICENSE", "examples/*.ipynb", "examples/**/*.py")
NOT_SEARCHED = "---\nsearch: {exclude: true}\n---\n"
EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
OUTPUT = re.compile(r"<!-- output (\d+) -->")
TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")

log = get_plugin_logger("hooks")
outputs: list[str] = []  # HTML, kept aside until the Markdown around it is converted


def on_files(files: Files, config: MkDocsConfig) -> Files:
    paths = sorted(path for pattern in OUTSIDE for path in REPOSITORY.glob(pattern))
    not_run = [path for path in paths if path.suffix == ".ipynb" and not saved_path(path).exists()]
    if not_run and config.extra["run_notebooks"]:
        log.info(f"Running {len(not_run)} notebooks, which takes a few minutes. RUN_NOTEBOOKS=false skips this.")
        run_notebooks(not_run)
    outputs.clear()
    for path in paths:
        files.append(File.generated(config, _place(path), content=_as_page(path)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    name = page.file.src_uri
    folder = (REPOSITORY if page.file.generated_by else REPOSITORY / "docs").joinpath(name).parent
    if name == "CHANGELOG.md":
        page.meta["search"] = {"boost": 0.3}  # it names everything, and explains little
    return re.sub(
        r"(?<=\]\()[\w./-]+(?=[#)])", lambda link: "../" * name.count("/") + _place(folder / link[0]), markdown
    )


def on_page_content(content: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    return OUTPUT.sub(lambda mark: outputs[int(mark[1])], EQUATION.sub(_as_mathml, content))


def _place(path: Path) -> str:
    """Give a file's place in the site. One from outside docs/ becomes a page."""
    name = path.resolve().relative_to(REPOSITORY).as_posix()
    return name.removeprefix("docs/") if name.startswith("docs/") or name.endswith(".md") else f"{name}.md"


def _as_page(path: Path) -> str:
    if path.suffix == ".ipynb":
        notebook = nbformat.read(saved_path(path) if saved_path(path).exists() else path, as_version=4)
        return "\n\n".join(map(_cell_markdown, notebook.cells))
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".md" else f"{NOT_SEARCHED}# {path.name}\n\n````{path.suffix[1:]}\n{text}````\n"


def _cell_markdown(cell: NotebookNode) -> str:
    if cell.cell_type != "code":
        return cell.source
    shown = "".join(map(_output_html, cell.outputs))
    outputs.append(shown and f'<div class="output" data-search-exclude>{shown}</div>')
    return f"```python\n{cell.source}\n```\n\n<!-- output {len(outputs) - 1} -->"


def _output_html(output: NotebookNode) -> str:
    """Show results and printed text, but not progress bars or log messages."""
    data = output.get("data", {})
    if output.get("name") == "stderr" or "application/vnd.jupyter.widget-view+json" in data:
        return ""
    if "text/html" in data:
        return data["text/html"]
    if "image/png" in data:
        return f'<img alt="The figure that the code above draws" src="data:image/png;base64,{data["image/png"]}">'
    text = TERMINAL_CODE.sub("", output.get("text") or data.get("text/plain", "")).strip("\r\n")
    return text and f"<pre>{html.escape(text)}</pre>"


def _as_mathml(equation: re.Match[str]) -> str:
    tag, latex = equation[1], html.unescape(equation[2]).replace(r"\arg", r"\operatorname{arg}")
    mathml = convert(latex, display="block" if tag == "div" else "inline")
    mathml = re.sub(r"<mi>(log|exp)</mi>", r'<mo lspace="0" rspace="0.17em">\1</mo>', mathml)  # or it reads "logp"
    if "\\" in mathml:
        log.warning(f"This equation has a command that latex2mathml does not know: {latex}")
    return f'<{tag} class="equation">{mathml}</{tag}>'

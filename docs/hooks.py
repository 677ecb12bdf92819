"""Bring the files outside docs/ into the site, so that the same relative links work there and on GitHub."""

import json
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

REPOSITORY = Path(__file__).parents[1]
OUTSIDE = ("*.md", "LICENSE", "examples/*.ipynb", "examples/**/*.py")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in sorted(path for pattern in OUTSIDE for path in REPOSITORY.glob(pattern)):
        files.append(File.generated(config, _place(path), content=_as_page(path)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    name = page.file.src_uri
    folder = (REPOSITORY if page.file.generated_by else REPOSITORY / "docs").joinpath(name).parent
    return re.sub(
        r"(?<=\]\()[\w./-]+(?=[#)])", lambda link: "../" * name.count("/") + _place(folder / link[0]), markdown
    )


def _place(path: Path) -> str:
    """Give a file's place in the site. One from outside docs/ becomes a page."""
    name = path.resolve().relative_to(REPOSITORY).as_posix()
    return name.removeprefix("docs/") if name.startswith("docs/") or name.endswith(".md") else f"{name}.md"


def _as_page(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        return "\n\n".join(f"```python\n{source}\n```" if kind == "code" else source for kind, source in cells)
    return text if path.suffix == ".md" else f"# {path.name}\n\n````{path.suffix.lstrip('.')}\n{text}````\n"

"""YAML as people write it, within limits."""

import io
import re
from typing import Any

import yaml

from vlnkit.errors import InputError
from vlnkit.utils.reading import PathLike, read_text

MOST_BYTES, MOST_VALUES, MOST_DEPTH = 1_000_000, 200_000, 32


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, where YAML 1.1 wants 1.0e-3."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse_value(text: str) -> Any:
    """Read one value of a command line as a file would have it."""
    return yaml.load(text, _Loader)


def read_yaml(path: PathLike) -> Any:
    """Read a file as plain data. An empty one is None."""
    root = read_nodes(path)
    try:
        return root and _Loader("").construct_document(root)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None


def read_nodes(path: PathLike) -> yaml.Node | None:
    """Read a file as nodes, which know their lines and their text as it was written."""
    stream = io.StringIO(read_text(path, MOST_BYTES))
    stream.name = str(path)
    too_deep = InputError(f"{path} nests too deeply, or an alias holds itself. The limit is {MOST_DEPTH} levels.")
    try:
        root = yaml.compose(stream, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    except RecursionError:
        raise too_deep from None
    level, count = [root] if root else [], 0
    for _ in range(MOST_DEPTH + 1):
        below: list[yaml.Node] = []
        for node in level:  # an alias is walked at each use, as its reader will walk it
            below += _children(node, path)
            if count + len(below) > MOST_VALUES:
                raise InputError(f"{path} holds too many values, aliases included. The limit is {MOST_VALUES:,}.")
        if not below:
            return root
        level, count = below, count + len(below)
    raise too_deep


def _children(node: yaml.Node, path: PathLike) -> list[yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return node.value if isinstance(node, yaml.SequenceNode) else []
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:  # the parser would keep the last, and drop a whole section without a word
                raise InputError(f"{path}, line {key.start_mark.line + 1}: {key.value} is listed twice. Keep one.")
            seen.add(key.value)
    return [part for pair in node.value for part in pair]

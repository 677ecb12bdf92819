"""A house as a person writes it: a YAML or CSV file of positions, headings and links."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from vlnkit.errors import InputError, some
from vlnkit.utils.reading import PathLike, read_text
from vlnkit.utils.yaml_files import MOST_BYTES, read_nodes
from vlnkit.world.geometry import level_camera
from vlnkit.world.house import House

REQUIRED = ("x", "y", "heading")
FIELDS = (*REQUIRED, "z", "links")
COLUMNS = ("viewpoint", *REQUIRED, "links")
CAMERA_HEIGHT = 1.5  # metres, where z is not given
MOST_VIEWPOINTS = 2_000
FILE_NAME = re.compile(r"[^./\\,;|\x00-\x1f][^/\\,;|\x00-\x1f]{0,79}")


class _Entry(NamedTuple):
    """A viewpoint as text. ``owner`` says where it stands in the file."""

    owner: str
    name: str
    fields: dict[str, str]


def read_plan(path: PathLike, name: str | None = None) -> House:
    """Read a house, by default named after its file. Lengths are metres, and headings degrees clockwise from +y."""
    path = Path(path)
    entries = list((_yaml_entries if path.suffix.lower() in (".yaml", ".yml") else _csv_entries)(path))
    if not 2 <= len(entries) <= MOST_VIEWPOINTS:
        raise InputError(f"A house needs 2 to {MOST_VIEWPOINTS:,} viewpoints, but {path} has {len(entries):,}.")
    rows: dict[str, int] = {}
    for row, entry in enumerate(entries):
        if rows.setdefault(_checked_name(entry.name, entry.owner), row) != row:
            raise InputError(f"{entry.owner}: {entry.name} is listed twice. Give each viewpoint its own name.")
    heights_given = any(entry.fields.get("z") for entry in entries)
    positions = np.array(
        [
            [_number(one, "x"), _number(one, "y"), _number(one, "z") if heights_given else CAMERA_HEIGHT]
            for one in entries
        ]
    )
    adjacent = np.zeros((len(rows), len(rows)), dtype=bool)
    for row, entry in enumerate(entries):
        for link in _links(entry, rows):
            if np.array_equal(positions[row], positions[rows[link]]):
                raise InputError(f"{entry.owner}: {entry.name} links to {link} at the same position. Move one of them.")
            adjacent[row, rows[link]] = True
    rotations = np.stack([level_camera(math.radians(_number(entry, "heading"))) for entry in entries])
    house = House(_checked_name(name or path.stem, "The house's name"), list(rows), positions, adjacent, rotations)
    if cut_off := [viewpoint for viewpoint, row in rows.items() if math.isinf(house.distances[0, row])]:
        raise InputError(f"{path}: no links lead from {entries[0].name} to {some(cut_off)}. Add the missing link.")
    return house


def _csv_entries(path: Path) -> Iterator[_Entry]:
    text = read_text(path, MOST_BYTES)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
        for start, (_, cells) in enumerate(lines):
            header = [cell.lower() for cell in cells]
            if set(COLUMNS) <= set(header):
                return _table_entries(header, lines[start + 1 :], path)
    raise InputError(f"{path} needs a header line with the columns {', '.join(COLUMNS)}, and optionally z.")


def _table_entries(header: list[str], lines: list[tuple[int, list[str]]], path: Path) -> Iterator[_Entry]:
    if twice := [column for column in ("viewpoint", *FIELDS) if header.count(column) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}. Keep one.")
    for number, cells in lines:
        owner = f"{path}, line {number}"
        if any(cells[len(header) :]):
            raise InputError(
                f"{owner} has more cells than the header. Put spaces between links, and points in numbers."
            )
        if any(cells) and not cells[0].startswith("#"):
            fields = dict(zip(header, cells, strict=False))
            yield _Entry(owner, fields.get("viewpoint", ""), fields)


def _yaml_entries(path: Path) -> Iterator[_Entry]:
    for name, node in _pairs(read_nodes(path), f"{path}"):  # as nodes, a room called 010 or "no" keeps its name
        owner, fields = f"{path}, line {node.start_mark.line + 1}", {}
        for key, value in _pairs(node, owner):
            if key.lower() not in FIELDS or key.lower() in fields:
                raise InputError(f"{owner}: {name} has an unknown or repeated field {key!r}. Use {', '.join(FIELDS)}.")
            items = value.value if isinstance(value, yaml.SequenceNode) else [value]
            fields[key.lower()] = ";".join(_text(item, owner) for item in items)
        yield _Entry(owner, name, fields)


def _pairs(node: yaml.Node | None, owner: str) -> list[tuple[str, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"{owner}: write each viewpoint like `hall: {{x: 0, y: 0, heading: 90, links: [kitchen]}}`.")
    return [(_text(key, owner), value) for key, value in node.value]


def _text(node: yaml.Node, owner: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{owner}: expected a name or a number, but found a list or a mapping.")
    return "" if node.tag.endswith(":null") else node.value.strip()


def _checked_name(name: str, owner: str) -> str:
    if not FILE_NAME.fullmatch(name):
        raise InputError(
            f"{owner}: {name!r} cannot name a picture or a folder. Use 1 to 80 characters, with none of / \\ , ; | "
            "and no dot in front."
        )
    return name


def _number(entry: _Entry, field: str) -> float:
    text = entry.fields.get(field, "")
    try:
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").removesuffix("\N{DEGREE SIGN}"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        unit = "degrees" if field == "heading" else "metres"
        raise InputError(f"{entry.owner}: {field} of {entry.name} must be a plain number of {unit}, not {text!r}.")
    return number


def _links(entry: _Entry, names: Collection[str]) -> list[str]:
    """Split at commas, semicolons or bars, and at spaces too unless they are part of a name."""
    parts = (part.strip() for part in re.split(r"[,;|\n]", entry.fields.get("links", "")))
    links: list[str] = []
    for part in parts:
        words = [part] if part in names else part.split()
        if not all(word in names for word in words):
            raise InputError(
                f"{entry.owner}: {entry.name} links to {part!r}, but the viewpoints are {some(names, 10)}."
            )
        links += words
    return links

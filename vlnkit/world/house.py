"""A house: viewpoints, the edges between them, and what the simulator would report at each."""

import math
import weakref
from collections import deque
from collections.abc import Container, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import msgspec
import numpy as np

from vlnkit.errors import InputError, MissingFileError, download_advice
from vlnkit.utils.reading import PathLike, read_records
from vlnkit.utils.writing import write_json
from vlnkit.world.geometry import COLUMNS, VIEW_ANGLE, VIEW_HEADINGS, direction, level_camera, nearest_view, wrap

SUFFIX = "_connectivity.json"
HALF_FIELD = math.radians(40)  # the simulator offers a neighbour in every view whose heading is this close
MOST_PAIRS = 100_000_000  # of viewpoints with their shortest paths in memory: 1.2 GB, or 60 times Matterport's


class _Viewpoint(msgspec.Struct):
    image_id: str | int
    pose: Annotated[list[float], msgspec.Meta(min_length=16, max_length=16)]
    included: bool
    unobstructed: list[bool]


class Candidate(NamedTuple):
    """A neighbour, the view that shows it, and its absolute direction."""

    viewpoint: str
    view_index: int
    heading: float
    elevation: float


class Sightlines(NamedTuple):
    """Every viewpoint's candidates as ``[viewpoints, most neighbours]`` tables. ``neighbour`` is -1 on padding."""

    neighbour: np.ndarray
    view: np.ndarray
    heading: np.ndarray
    elevation: np.ndarray


class House:
    """A navigation graph.

    Args:
        name: The scan's id.
        viewpoints: The ids of its viewpoints.
        positions: Where they are, in metres, ``[viewpoints, 3]``.
        adjacent: True where an edge joins two viewpoints, ``[viewpoints, viewpoints]``.
        rotations: From each panorama camera's axes to the house's, ``[viewpoints, 3, 3]``. By default the cameras
            are level and face heading 0.
    """

    def __init__(
        self,
        name: str,
        viewpoints: Sequence[str],
        positions: np.ndarray,
        adjacent: np.ndarray,
        rotations: np.ndarray | None = None,
    ) -> None:
        self.name = name
        self.viewpoints = tuple(viewpoints)
        self.positions = positions
        self.rotations = np.tile(level_camera(0), (len(viewpoints), 1, 1)) if rotations is None else rotations
        self.adjacent = (adjacent | adjacent.T) & ~np.eye(len(viewpoints), dtype=bool)
        self._indices = {viewpoint: index for index, viewpoint in enumerate(viewpoints)}
        if len(self._indices) != len(viewpoints):
            raise InputError(f"House {name} lists a viewpoint twice. Give each viewpoint its own id.")
        if not np.isfinite(positions).all():
            raise InputError(f"House {name} has a position that is not a finite number.")

    @classmethod
    def from_file(cls, path: PathLike) -> Self:
        """Read a Matterport3D ``<scan>_connectivity.json``, keeping the included viewpoints."""
        records = read_records(path, _Viewpoint, "connectivity file")
        for record in records:
            if len(record.unobstructed) != len(records):
                raise InputError(
                    f"{path}: viewpoint {record.image_id} has {len(record.unobstructed)} 'unobstructed' flags. "
                    f"It needs one for each of the {len(records)} viewpoints."
                )
        kept = [index for index, record in enumerate(records) if record.included]
        if not kept:
            raise InputError(f"{path} has no included viewpoint.")
        flags = np.frombuffer(b"".join(bytes(records[index].unobstructed) for index in kept), dtype=bool)
        poses = np.array([records[index].pose for index in kept]).reshape(-1, 4, 4)
        return cls(
            Path(path).name.removesuffix(SUFFIX),
            [str(records[index].image_id) for index in kept],
            poses[:, :3, 3].copy(),
            flags.reshape(len(kept), -1)[:, kept],
            poses[:, :3, :3],
        )

    def save(self, folder: PathLike) -> Path:
        """Write the house into a connectivity folder, and give the file."""
        poses = np.tile(np.eye(4), (len(self), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = self.rotations, self.positions
        rows = zip(self.viewpoints, poses.reshape(-1, 16).tolist(), self.adjacent.tolist(), strict=True)
        path = Path(folder, f"{self.name}{SUFFIX}")
        write_json(path, [_Viewpoint(viewpoint, pose, True, linked) for viewpoint, pose, linked in rows])
        return path

    def __len__(self) -> int:
        return len(self.viewpoints)

    def __repr__(self) -> str:
        return f"House({self.name!r}, {len(self)} viewpoints, {self.adjacent.sum() // 2} edges)"

    def index(self, viewpoint: str) -> int:
        """Give a viewpoint's row in the house's tables."""
        try:
            return self._indices[viewpoint]
        except KeyError:
            raise InputError(f"House {self.name} has no viewpoint {viewpoint}.") from None

    def rows(self, viewpoints: Sequence[str], owner: str) -> list[int]:
        """Give the rows of several viewpoints. An error names ``owner``."""
        try:
            return [self._indices[viewpoint] for viewpoint in viewpoints]
        except KeyError as error:
            raise InputError(f"{owner}: House {self.name} has no viewpoint {error.args[0]}.") from None

    def trace(self, path: Sequence[str], owner: str) -> list[int]:
        """Give the rows of a path that must follow edges. An error names ``owner``."""
        rows = self.rows(path, owner)
        for here, there in pairwise(rows):
            if here != there and not self.adjacent.item(here, there):
                raise InputError(
                    f"{owner} steps from {self.viewpoints[here]} to {self.viewpoints[there]}, but no edge joins "
                    f"them in house {self.name}. List every viewpoint on the way."
                )
        return rows

    def candidates(self, viewpoint: str) -> list[Candidate]:
        """List the places that can be reached in one step, in DUET's order."""
        row = self.index(viewpoint)
        columns = zip(*(table[row].tolist() for table in self.sightlines), strict=True)
        return [Candidate(self.viewpoints[neighbour], *sight) for neighbour, *sight in columns if neighbour >= 0]

    def views_along(self, path: Sequence[str], heading: float) -> list[int]:
        """Give the view that an agent faces as it arrives at each viewpoint of a path."""
        views = [int(nearest_view(heading))]
        for here, there in pairwise(self.trace(path, "The path")):
            seen = self.sightlines.view[here, self.sightlines.neighbour[here] == there]
            views.append(views[-1] if here == there else int(seen[0]))
        return views

    @property
    def linked_viewpoints(self) -> list[str]:
        """The viewpoints that have an edge."""
        return [self.viewpoints[row] for row in np.flatnonzero(self.adjacent.any(axis=1))]

    def missing_from(self, keys: Container[str]) -> list[str]:
        """List the viewpoints that an agent could reach, but whose ``<scan>_<viewpoint>`` is not among ``keys``."""
        return [viewpoint for viewpoint in self.linked_viewpoints if f"{self.name}_{viewpoint}" not in keys]

    @cached_property
    def sensed_positions(self) -> np.ndarray:
        """The positions as the simulator reports them to an agent: rounded to float32."""
        return self.positions.astype(np.float32).astype(np.float64)

    @cached_property
    def sightlines(self) -> Sightlines:
        """The candidates of all viewpoints."""
        source, target = np.nonzero(self.adjacent)
        heading, elevation = direction(self.sensed_positions[target] - self.sensed_positions[source])
        view = nearest_view(heading, elevation)
        heading = (heading + VIEW_ANGLE / 2) % math.tau - VIEW_ANGLE / 2
        # The simulator sweeps the lowest row of views, and lists each view's new neighbours from its centre outwards.
        off_centre = wrap(heading[:, None] - VIEW_HEADINGS[:COLUMNS])
        column = (np.abs(off_centre) <= HALF_FIELD).argmax(axis=1)
        spread = np.hypot(off_centre[np.arange(len(column)), column], elevation + VIEW_ANGLE)
        order = np.lexsort((spread, column, source))
        filled = np.arange(self.adjacent.sum(axis=1).max()) < self.adjacent.sum(axis=1, keepdims=True)

        def table(values: np.ndarray, padding: int = 0) -> np.ndarray:
            padded = np.full(filled.shape, padding, dtype=values.dtype)
            padded[filled] = values[order]
            return padded

        return Sightlines(table(target, -1), table(view), table(heading), table(elevation))

    @property
    def distances(self) -> np.ndarray:
        """Shortest distances along edges, ``[viewpoints, viewpoints]``. For experts and metrics, never policies."""
        return self._shortest[0]

    @property
    def predecessors(self) -> np.ndarray:
        """The row before the goal on each shortest path, ``[start, goal]``. Negative where there is none."""
        return self._shortest[1]

    def shortest_path(self, start: str, goal: str) -> tuple[str, ...]:
        """Give the viewpoints from ``start`` to ``goal``, both included."""
        first, rows = self.index(start), [self.index(goal)]
        if math.isinf(self.distances[first, rows[0]]):
            raise InputError(f"No path leads from {start} to {goal} in house {self.name}.")
        while rows[-1] != first:
            rows.append(self.predecessors[first, rows[-1]])
        return tuple(self.viewpoints[row] for row in reversed(rows))

    @cached_property
    def _shortest(self) -> tuple[np.ndarray, np.ndarray]:
        from scipy.sparse import csgraph, csr_array

        source, target = np.nonzero(self.adjacent)
        lengths = np.linalg.norm(self.positions[source] - self.positions[target], axis=1)
        first_edges = np.searchsorted(source, np.arange(len(self) + 1))
        graph = csr_array((lengths, target.astype(np.int32), first_edges.astype(np.int32)), shape=self.adjacent.shape)
        _tables.admit(self)
        return csgraph.dijkstra(graph, return_predecessors=True)


class _Tables:
    """Bounds the memory of shortest paths. The houses that found theirs first forget them, until asked again."""

    def __init__(self) -> None:
        self.houses: deque[tuple[weakref.ref[House], int]] = deque()
        self.pairs = 0

    def admit(self, house: House) -> None:
        self.pairs += len(house) ** 2
        while self.houses and self.pairs > MOST_PAIRS:
            reference, pairs = self.houses.popleft()
            self.pairs -= pairs
            if (oldest := reference()) is not None:
                vars(oldest).pop("_shortest", None)
        self.houses.append((weakref.ref(house), len(house) ** 2))


_tables = _Tables()


class Houses(dict[str, House]):
    """The houses of a connectivity folder, each read when first asked for."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)

    def __missing__(self, name: str) -> House:
        try:
            self[name] = House.from_file(self.folder / f"{name}{SUFFIX}")
        except MissingFileError as error:
            advice = download_advice("houses")
            raise MissingFileError(f"{error} Each house needs one. Is it Matterport's? {advice}") from None
        return self[name]

    def names(self) -> list[str]:
        """List every house in the folder, read or not."""
        return sorted(path.name.removesuffix(SUFFIX) for path in self.folder.glob(f"[!.]*{SUFFIX}"))

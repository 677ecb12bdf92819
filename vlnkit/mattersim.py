"""The Matterport3D simulator's Python interface, without rendering and with nothing to compile.

Both of its versions are here: the current one, which takes and gives lists, and v0.1, which takes scalars. Angles are
in radians and lengths in metres. Headings run clockwise from the y axis, and z points up.

`vlnkit mattersim DIR` copies this file to `DIR/MatterSim.py`, so it needs only the standard library of an old Python.
"""
# ruff: noqa: B905, UP006, UP035, UP045

import json
import math
import operator
import os
import struct
import warnings
from functools import lru_cache
from itertools import starmap
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, NoReturn, Optional, Sequence, Tuple

__all__ = ["SimState", "Simulator", "ViewPoint", "cbf"]

_TURN = 2 * math.pi
_HEADINGS = 12
_STEP = _TURN / _HEADINGS
_FLOAT32 = struct.Struct("f")
_MODULUS, _MULTIPLIER = 2**31 - 1, 16807  # of the random generator that C++ uses on Linux
_SPAN = _MODULUS - 1

_Fields = Tuple[str, int, float, float, float, float, float, float]


class _UnknownScanError(ValueError, IndexError):
    """v0.1 raises the first of these, and the current version the second."""


class _NegativeIndexError(ValueError, TypeError):
    """v0.1 raises the first of these, and the current version the second."""


class ViewPoint:
    """A place to stand. Its `rel_heading` (right is positive), `rel_elevation` and `rel_distance` are from the camera.

    `ix` is its position in the connectivity file, and `x`, `y` and `z` its position in the house.
    """

    __slots__ = ("ix", "rel_distance", "rel_elevation", "rel_heading", "viewpointId", "x", "y", "z")

    def __init__(
        self, viewpointId: str, ix: int, x: float, y: float, z: float, heading: float, elevation: float, distance: float
    ) -> None:
        self.viewpointId, self.ix = viewpointId, ix
        self.x, self.y, self.z = x, y, z
        self.rel_heading, self.rel_elevation, self.rel_distance = heading, elevation, distance

    @property
    def point(self) -> List[float]:
        """The position as v0.1 gives it."""
        return [self.x, self.y, self.z]

    def _copy(self) -> "ViewPoint":
        angles = self.rel_heading, self.rel_elevation
        return ViewPoint(self.viewpointId, self.ix, self.x, self.y, self.z, *angles, self.rel_distance)


class SimState:
    """One agent's `scanId`, `step`, `location`, `heading`, `elevation` and `viewIndex`.

    With discrete angles, views 0 to 11 look down, 12 to 23 ahead and 24 to 35 up. Otherwise `viewIndex` is 0.
    """

    __slots__ = ("_navigable", "elevation", "heading", "location", "scanId", "step", "viewIndex")

    def __init__(self) -> None:
        self.scanId, self.step = "", 0
        self.location: Optional[ViewPoint] = None
        self.heading, self.elevation, self.viewIndex = 0.0, 0.0, 0
        self._navigable: List[ViewPoint] = []

    @property
    def navigableLocations(self) -> List[ViewPoint]:
        """The agent's own location, then those that it can move to, nearest to the centre of the view first."""
        return self._navigable[:]

    @property
    def rgb(self) -> NoReturn:
        """Raise an error that says where to get images."""
        _refuse_images()

    @property
    def depth(self) -> NoReturn:
        """Raise an error that says where to get depth."""
        _refuse_depth()

    def _copy(self) -> "SimState":
        copy = SimState()
        copy.scanId, copy.step = self.scanId, self.step
        copy.heading, copy.elevation, copy.viewIndex = self.heading, self.elevation, self.viewIndex
        copy._navigable = [location._copy() for location in self._navigable]
        copy.location = copy._navigable[0] if self.location else None
        return copy


class Simulator:
    """A batch of agents that turn and move on the houses' navigation graphs."""

    def __init__(self) -> None:
        self._folder: Optional[str] = None
        self._width, self._height, self._vfov = 320, 240, 0.8
        self._lowest, self._highest = -0.94, 0.94
        self._discrete, self._restricted, self._batch_size = False, True, 1
        self._numbers = _UNSEEDED
        self._initialized = self._scalar = False
        self._states: List[SimState] = []
        self._graphs: List[_Graph] = []  # one for each state
        self._opened: Dict[str, _Graph] = {}

    def setNavGraphPath(self, path: str) -> None:
        """Name the folder of `<scan>_connectivity.json` files. The default is `./connectivity`."""
        if self._scalar or self._may_change("setNavGraphPath", self._folder, os.fspath(path)):
            self._folder, self._opened = os.fspath(path), {}

    def setBatchSize(self, size: int) -> None:
        """Set the number of agents. The default is 1."""
        if operator.index(size) < 0:
            raise TypeError(f"MatterSim: A batch size cannot be negative, but is {size}.")
        if self._may_change("setBatchSize", self._batch_size, size):
            self._batch_size = size

    def setDiscretizedViewingAngles(self, value: bool) -> None:
        """Keep the camera on 36 views, 30 degrees apart. The default is False."""
        if self._may_change("setDiscretizedViewingAngles", self._discrete, bool(value)):
            self._discrete = bool(value)

    def setRestrictedNavigation(self, value: bool) -> None:
        """Offer only the neighbours inside the horizontal field of view. The default is True."""
        if self._may_change("setRestrictedNavigation", self._restricted, bool(value)):
            self._restricted = bool(value)

    def setSeed(self, seed: int) -> None:
        """Seed the choice of random starts."""
        if self._scalar or self._may_change("setSeed", None, seed):
            self._numbers = _random_numbers(operator.index(seed))

    def setCameraResolution(self, width: int, height: int) -> None:
        """Set the image's size, whose shape decides the horizontal field of view. The default is 320 by 240."""
        if operator.index(width) <= 0 or operator.index(height) <= 0:
            raise ValueError(f"MatterSim: The resolution must be positive, but is {width} by {height}.")
        self._width, self._height = int(width), int(height)

    def setCameraVFOV(self, vfov: float) -> None:
        """Set the vertical field of view. The default is 0.8."""
        self._vfov = float(vfov)

    def setElevationLimits(self, lowest: float, highest: float) -> bool:
        """Limit a continuous elevation, and say whether the limits were valid. The default is -0.94 to 0.94."""
        if not -math.pi / 2 < lowest < 0 < highest < math.pi / 2:
            return False
        self._lowest, self._highest = float(lowest), float(highest)
        return True

    def setRenderingEnabled(self, value: bool) -> None:
        """Accept False. True raises an error that says where to get images."""
        if value:
            _refuse_images()

    def setDepthEnabled(self, value: bool) -> None:
        """Accept False. True raises an error that says where to get depth."""
        if value:
            _refuse_depth()

    def setDatasetPath(self, path: str) -> None:
        """Accept the images' folder, which only rendering would read."""

    def setPreloadingEnabled(self, value: bool) -> None:
        """Accept a setting that only rendering would use."""

    def setCacheSize(self, size: int) -> None:
        """Accept a setting that only rendering would use."""

    def initialize(self) -> None:
        """Fix the settings, but for the camera's and the elevation limits. The first episode calls this if need be."""
        self._states, self._graphs = [SimState() for _ in range(self._batch_size)], []
        self._initialized, self._scalar = True, False

    def init(self) -> None:
        """Initialize as v0.1 does."""
        self.initialize()
        self._scalar = self._batch_size == 1

    def newEpisode(self, scanId: Any, viewpointId: Any = "", heading: Any = 0.0, elevation: Any = 0.0) -> None:
        """Place the agents, given a list of each argument, or scalars as in v0.1.

        In the scalar form, an empty `viewpointId` picks one at random.
        """
        if not self._initialized:
            self.initialize()
        scalar = isinstance(scanId, str)
        if scalar:
            if self._batch_size != 1:
                raise TypeError(f"MatterSim: A batch of {self._batch_size} needs a list for each argument.")
            viewpointId = [viewpointId or self._graph(scanId).random_viewpoint(self._numbers)]
            scanId, heading, elevation = [scanId], [heading], [elevation]
        self._check_lengths(scanId, viewpointId, heading, elevation)
        starts = []
        for row in range(self._batch_size):
            graph = self._graph(scanId[row])
            starts.append((graph, graph.location(viewpointId[row]), self._view(heading[row], elevation[row])))
        self._scalar, self._graphs = scalar, [start[0] for start in starts]
        for state, (graph, location, view) in zip(self._states, starts):
            state.scanId, state.step = graph.scan, 0
            self._place(state, graph, location, view)

    def newRandomEpisode(self, scanId: Sequence[str]) -> None:
        """Place each agent at a random viewpoint of its scan, looking level."""
        if isinstance(scanId, str):
            raise TypeError("MatterSim: newRandomEpisode needs a list of scans, one for each agent.")
        viewpoints = [self._graph(scan).random_viewpoint(self._numbers) for scan in scanId]
        numbers = _random_numbers(1)  # the original starts afresh too, so its headings are the same at each call
        headings = [(next(numbers) + next(numbers) * float(_SPAN)) / _SPAN**2 * _TURN for _ in scanId]
        self.newEpisode(scanId, viewpoints, headings, [0.0] * len(scanId))

    def getState(self) -> Any:
        """Give the list of states, which later calls update in place. After v0.1's calls, give a copy of the state."""
        return self._states[0]._copy() if self._scalar else self._states[:]

    def makeAction(self, index: Any, heading: Any, elevation: Any) -> None:
        """Move each agent to `navigableLocations[index]` and turn it, right and up for positive angles.

        With discrete angles only the signs count. The arguments are lists or scalars, as they were for `newEpisode`.
        """
        if not self._initialized:
            raise RuntimeError("MatterSim: newEpisode must be called before makeAction.")
        if self._scalar:
            index, heading, elevation = [index], [heading], [elevation]
        self._check_lengths(index, heading, elevation)
        moves = []
        for row, state in enumerate(self._states):
            choice, turn, tilt = operator.index(index[row]), float(heading[row]), float(elevation[row])
            if not 0 <= choice < len(state._navigable):
                raise (_NegativeIndexError if choice < 0 else ValueError)(
                    f"MatterSim: Invalid action index: {choice} in environment {row} of {self._batch_size}, "
                    f"which has {len(state._navigable)} navigable locations."
                )
            if self._discrete:
                turn = _STEP if turn > 0 else -_STEP if turn < 0 else turn
                tilt = _STEP if tilt > 0 else -_STEP if tilt < 0 else tilt
            moves.append((state._navigable[choice], self._view(state.heading + turn, state.elevation + tilt)))
        for state, graph, (location, view) in zip(self._states, self._graphs, moves):
            location.rel_heading = location.rel_elevation = location.rel_distance = 0.0
            state.step += 1
            self._place(state, graph, location, view)

    def close(self) -> None:
        """End the episodes, so that the settings can change again."""
        self._initialized = False

    def resetTimers(self) -> None:
        """Do nothing, as the timers measure rendering."""

    def timingInfo(self) -> str:
        """Report on rendering, of which there is none."""
        return "Rendered 0 frames\n"

    def _may_change(self, setter: str, old: object, new: object) -> bool:
        if self._initialized and old != new:
            warnings.warn(f"MatterSim: {setter} has no effect after initialize. Call it earlier.", stacklevel=3)
        return not self._initialized

    def _check_lengths(self, *arguments: Any) -> None:
        for values in arguments:
            if isinstance(values, (str, int, float)):
                raise TypeError(f"MatterSim: Expected a list with one value for each agent, but got {values!r}.")
            if len(values) < self._batch_size:
                raise IndexError(f"MatterSim: Expected {self._batch_size} values, one for each agent: {values!r}.")

    def _graph(self, scan: str) -> "_Graph":
        if scan not in self._opened:
            self._opened[scan] = _shared_graph(self._folder, scan)
        return self._opened[scan]

    def _view(self, heading: float, elevation: float) -> Tuple[float, float, int]:
        """Give the heading, elevation and view index that the camera takes when it is asked for these angles."""
        if not (math.isfinite(heading) and math.isfinite(elevation)):
            raise ValueError(f"MatterSim: Angles must be finite, but got heading {heading} and elevation {elevation}.")
        heading, elevation = float(heading) % _TURN, float(elevation)
        if not self._discrete:
            return heading, max(min(elevation, self._highest), self._lowest), 0
        column = int(heading / _STEP + 0.5) % _HEADINGS
        level = -1 if elevation < -_STEP / 2 else 1 if elevation > _STEP / 2 else 0
        return column * _STEP, level * _STEP, (level + 1) * _HEADINGS + column

    def _place(self, state: SimState, graph: "_Graph", location: ViewPoint, view: Tuple[float, float, int]) -> None:
        state.location = location
        state.heading, state.elevation, state.viewIndex = view
        half_hfov = self._vfov * self._width / self._height / 2 if self._restricted else None
        seen = _neighbours_in_view(graph, location.ix, state.heading, state.elevation, half_hfov)
        state._navigable = [location, *starmap(ViewPoint, seen)]


def cbf(*images: Any) -> NoReturn:
    """Raise an error, as this filter only serves to prepare depth images."""
    _refuse_depth()


def _refuse_images() -> NoReturn:
    raise NotImplementedError(
        "MatterSim: This simulator does not render. Call setRenderingEnabled(False), and look up precomputed features "
        "by state.scanId, state.location.viewpointId and state.viewIndex. `vlnkit features` makes them from "
        "Matterport's skybox images, and vlnkit.env gives an agent the pictures themselves."
    )


def _refuse_depth() -> NoReturn:
    raise NotImplementedError(
        "MatterSim: This simulator does not render depth. Use precomputed depth features, or the compiled "
        "Matterport3DSimulator. Each of state.navigableLocations has its distance in rel_distance."
    )


class _Edge(NamedTuple):
    """The way to a neighbour: its offset on the floor plan, that offset at length 1, its elevation and its distance."""

    ix: int
    dx: float
    dy: float
    unit_x: float
    unit_y: float
    elevation: float
    distance: float


class _Graph:
    """One house's connectivity file."""

    def __init__(self, path: Path, scan: str) -> None:
        self.scan = scan
        try:
            nodes = json.loads(path.read_bytes())
            self.included = [bool(node["included"]) for node in nodes]
            self.places: List[Tuple[str, int, float, float, float]] = [
                (node["image_id"], ix, _f32(node["pose"][3]), _f32(node["pose"][7]), _f32(node["pose"][11]))
                for ix, node in enumerate(nodes)
            ]
            kept = [ix for ix, included in enumerate(self.included) if included]
            self.neighbours = {ix: [to for to in kept if nodes[ix]["unobstructed"][to] and to != ix] for ix in kept}
            self.indices = {place[0]: place[1] for place in reversed(self.places)}
        except OSError as error:
            raise _UnknownScanError(
                f"MatterSim: Could not open navigation graph file: {path}. {error.strerror}. "
                "Check the scan's id, and name the connectivity folder with setNavGraphPath."
            ) from None
        except (ValueError, LookupError, TypeError, OverflowError, struct.error) as error:
            raise ValueError(
                f"MatterSim: {path} is not a connectivity file ({error!r}). "
                "It must be a JSON list of viewpoints, each with image_id, pose, included and unobstructed."
            ) from None
        self._edges: Dict[int, List[_Edge]] = {}

    def location(self, viewpoint: str) -> ViewPoint:
        ix = self.indices.get(viewpoint)
        if ix is None:
            raise ValueError(f"MatterSim: Could not find viewpointId: {viewpoint}, in scan {self.scan}.")
        if not self.included[ix]:
            raise ValueError(f"MatterSim: ViewpointId: {viewpoint}, is excluded from the connectivity graph.")
        return ViewPoint(*self.places[ix], 0.0, 0.0, 0.0)

    def random_viewpoint(self, numbers: Iterator[int]) -> str:
        """Draw a viewpoint, and take the next included one from there on."""
        if not self.neighbours:
            raise RuntimeError(f"MatterSim: ScanId: {self.scan} has no included viewpoints.")
        count = len(self.places)
        share = (_SPAN - 1) // count
        drawn = next(number // share for number in numbers if number < share * count)
        return self.places[min(self.neighbours, key=lambda ix: (ix - drawn) % count)][0]

    def edges(self, ix: int) -> List[_Edge]:
        if ix not in self._edges:
            self._edges[ix] = [self._edge(ix, to) for to in self.neighbours[ix]]
        return self._edges[ix]

    def _edge(self, start: int, end: int) -> _Edge:
        dx, dy, dz = (_f32(there - here) for here, there in zip(self.places[start][2:], self.places[end][2:]))
        squared = _dot(dx, dy, dx, dy)
        length = _f32(math.sqrt(squared))
        scale = _f32(1 / length) if length else math.nan  # straight above or below is in no field of view
        distance = _f32(math.sqrt(_f32(squared + _f32(dz * dz))))
        return _Edge(end, dx, dy, _f32(dx * scale), _f32(dy * scale), math.atan2(dz, length), distance)


_GRAPHS: Dict[Path, _Graph] = {}


def _shared_graph(folder: Optional[str], scan: str) -> _Graph:
    """Read a house once for all the simulators of a process."""
    if folder is None:
        # The original keeps the first folder that it read, so programs may name it to their first simulator only.
        folder = "connectivity" if Path("connectivity").is_dir() or not _GRAPHS else str(next(iter(_GRAPHS)).parent)
    path = Path(folder, f"{scan}_connectivity.json").absolute()
    if path not in _GRAPHS:
        _GRAPHS[path] = _Graph(path, str(scan))
    return _GRAPHS[path]


@lru_cache(maxsize=2**16)  # enough for arriving along every edge of Matterport3D
def _neighbours_in_view(
    graph: _Graph, ix: int, heading: float, elevation: float, half_hfov: Optional[float]
) -> List[_Fields]:
    """List the neighbours within `half_hfov` of the heading, or all of them, from the centre of the view outwards."""
    ahead_x, ahead_y = _f32(math.cos(math.pi / 2 - heading)), _f32(math.sin(math.pi / 2 - heading))
    seen = []
    for edge in graph.edges(ix):
        if half_hfov is None or _dot(edge.unit_x, edge.unit_y, ahead_x, ahead_y) >= math.cos(half_hfov):
            right, forward = _dot(edge.dx, -edge.dy, ahead_y, ahead_x), _dot(edge.dx, edge.dy, ahead_x, ahead_y)
            seen.append((*graph.places[edge.ix], math.atan2(right, forward), edge.elevation - elevation, edge.distance))
    return sorted(seen, key=lambda fields: math.sqrt(fields[5] * fields[5] + fields[6] * fields[6]))


def _f32(value: float) -> float:
    """Round to single precision, as the original does. That decides the edge of the view and the order of near ties."""
    return _FLOAT32.unpack(_FLOAT32.pack(value))[0]


def _dot(ax: float, ay: float, bx: float, by: float) -> float:
    return _f32(_f32(ax * bx) + _f32(ay * by))


def _random_numbers(seed: int) -> Iterator[int]:
    """Yield integers below `_SPAN` from Park and Miller's generator, so that a seed gives the original's starts."""
    value = seed % 2**64 % _MODULUS or 1
    while True:
        value = value * _MULTIPLIER % _MODULUS
        yield value - 1


_UNSEEDED = _random_numbers(1)  # shared, or simulators without a seed would all start in the same places

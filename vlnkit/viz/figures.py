"""Figures for papers. They need no display, and leave pyplot's state alone."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from vlnkit.errors import InputError
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.floors import floors_of
from vlnkit.world.house import House

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
REFERENCE_COLOUR, WALK_COLOURS = "#0072b2", ("#d55e00", "#009e73", "#cc79a7", "#e69f00")
PANEL = 3.4  # inches, a column of a paper
SCALE_BAR = 3  # metres, the radius of success
BORDER = 1.5  # metres
LEGEND_COLUMN = 0.8  # inches
LETTERS_PER_INCH, LINE_HEIGHT = 14, 0.15  # of a title
VERBATIM: dict = {"parse_math": False, "usetex": False}  # a dollar sign in an instruction is not a formula


class Picture(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return png_of(self)


def png_of(figure: Figure) -> bytes:
    """Render a figure."""
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()


def plot_trajectory(
    house: House,
    reference: Sequence[str] = (),
    walked: Sequence[str] | Mapping[str, Sequence[str]] = (),
    *,
    goals: Sequence[str] = (),
    title: str = "",
    labels: Mapping[str, str] | None = None,
    margin: float = 4.0,
    ax: Axes | None = None,
) -> Figure:
    """Draw paths from above, with +y up and both axes at one scale. Each floor that they touch gets a panel.

    Args:
        house: The graph. Without paths, all its floors are drawn.
        reference: The annotated path's viewpoints.
        walked: An agent's viewpoints, or those of several agents by name.
        goals: Where to mark a goal, such as ``item.target.viewpoints``. By default the end of the reference.
        title: Text above the panels, such as the instruction.
        labels: Text to put at some viewpoints.
        margin: The metres of house to show around the paths. ``math.inf`` shows whole floors.
        ax: Your own axes, which get those floors on top of each other, and no legend.
    """
    named = walked if isinstance(walked, Mapping) else {"Agent": walked}
    walks = {name: house.rows(path, name) for name, path in named.items() if len(path)}
    route = house.rows(reference, "The reference path")
    ends = house.rows(goals, "The goals") or route[1:][-1:]
    passed = [row for path in (route, *walks.values()) for row in path]
    floors, places = floors_of(house), house.positions[:, :2]
    touched = passed + ends or list(range(len(house)))
    shown = np.unique(floors[touched])
    near = places[np.isin(floors, shown)]
    low = np.maximum(places[touched].min(axis=0) - margin, near.min(axis=0)) - BORDER
    high = np.minimum(places[touched].max(axis=0) + margin, near.max(axis=0)) + BORDER
    centre, span = (low + high) / 2, np.maximum(high - low, max(0.6 * (high - low).max(), 2 * SCALE_BAR))

    if ax is None:
        width, height = PANEL * span / span.max()
        size = (max(width * len(shown), PANEL), height + 0.6)
        figure: Figure = Picture(figsize=size, layout="constrained")
        panels = dict(zip(figure.subplots(1, len(shown), squeeze=False)[0], shown[:, None], strict=True))
    else:
        figure, panels = _figure_of(ax), {ax: shown}
    for panel, its_floors in panels.items():
        here = np.isin(floors, its_floors)
        _draw_graph(panel, house, here, labels or {})
        _draw_path(panel, places, here, route, "Reference", color=REFERENCE_COLOUR, linewidth=7, alpha=0.3)
        for (name, path), colour in zip(walks.items(), cycle(WALK_COLOURS)):
            _draw_arrows(panel, _draw_path(panel, places, here, path, name, color=colour, linewidth=1.6), colour)
            _mark(panel, places, here, path[-1:], "_stop", marker="o", markersize=6, color=colour)
        hollow = {"color": "black", "markerfacecolor": "none", "markersize": 10}
        _mark(panel, places, here, passed[:1], "Start", marker="o", **hollow)
        _mark(panel, places, here, ends, "Goal", marker="s", **hollow)
        _frame(panel, centre - span / 2, centre + span / 2)
        if ax is None and floors.any():
            panel.set_title(f"Floor {its_floors[0] + 1} of {floors.max() + 1}", fontsize=9)
    if ax is None and passed:
        lines = [line for panel in panels for line in panel.get_lines()]
        entries = {name: line for line in lines if not (name := str(line.get_label())).startswith("_")}
        if len(panels) > 1:
            entries["Another floor"] = Line2D([], [], linestyle=":", color="0.4", linewidth=1)
        _legend(figure, entries)
    _add_title(figure, ax, title)
    return figure


def plot_episode(episode: Episode, house: House, walk: Trajectory | None = None, **options: Any) -> Figure:
    """Draw an episode and a walk with ``plot_trajectory``, which takes the ``options``.

    The title is the instruction, or the episode's id if the instruction is in another language than English.
    """
    item = episode.item
    goals = item.target.viewpoints if item.target else (*item.goals, *item.path[1:][-1:])
    # matplotlib's own font has no Hindi or Telugu letters.
    in_english = (item.language or "en").lower().startswith("en")
    usual: dict = {"goals": goals, "title": (episode.instruction.text or "") if in_english else episode.instr_id}
    return plot_trajectory(house, item.path, walk.viewpoints if walk else (), **usual | options)


def plot_selection_matrix(
    selection: ArrayLike, labels: Sequence[str] | None = None, *, title: str = "", ax: Axes | None = None
) -> Figure:
    """Draw which observations the contrastive loss takes as positive pairs.

    Args:
        selection: From ``vlnkit.agent.selection_matrix``, ``[n, n]``, on the CPU.
        labels: A name for each observation, such as its objects.
        title: Text above the matrix.
        ax: Your own axes, which get no legend.
    """
    joined = np.asarray(selection).astype(bool)
    if joined.ndim != 2 or not 0 < len(joined) == joined.shape[1]:
        raise InputError(f"A selection matrix is square, with a row for each observation, not {list(joined.shape)}.")
    if labels is not None and len(labels) != len(joined):
        raise InputError(f"There are {len(labels)} labels for {len(joined)} observations. Give one for each.")
    side = PANEL if labels is None else max(PANEL, 0.13 * len(labels)) + 1.2
    panel = ax or Picture(figsize=(side, side + 0.3), layout="constrained").subplots()
    kinds = {"Other pair": "#f2f2f2", "Positive pair": REFERENCE_COLOUR, "Same view": "#999999"}
    cells = np.where(np.eye(len(joined), dtype=bool), 2, joined)
    panel.imshow(cells, cmap=ListedColormap([*kinds.values()]), vmin=0, vmax=2, interpolation="none")
    for axis, rotation in ((panel.xaxis, 90), (panel.yaxis, 0)):
        if labels is None:
            axis.set_major_locator(MaxNLocator("auto", integer=True))
            axis.set_label_text("Observation", fontsize=9)
        else:
            axis.set_ticks(range(len(labels)), labels, rotation=rotation, **VERBATIM)
    panel.tick_params(labelsize=8)
    figure = _figure_of(panel)
    if ax is None:
        _legend(figure, {name: Patch(facecolor=colour, edgecolor="0.7") for name, colour in kinds.items()})
    _add_title(figure, ax, title)
    return figure


def _draw_graph(ax: Axes, house: House, here: np.ndarray, labels: Mapping[str, str]) -> None:
    places = house.positions[:, :2]
    edges = np.argwhere(np.triu(house.adjacent & here & here[:, None]))
    ax.plot(*_strokes(places[edges]), color="0.85", linewidth=0.7, gid="edges")
    ax.plot(*places[here].T, "o", color="0.7", markersize=2.5, gid="viewpoints")
    style: dict = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center", "fontsize": 8}
    for row, text in zip(house.rows([*labels], "The labels"), labels.values(), strict=True):
        if here[row]:
            ax.annotate(text, tuple(places[row]), **style, **VERBATIM)


def _draw_path(ax: Axes, places: np.ndarray, here: np.ndarray, path: list[int], name: str, **style: Any) -> np.ndarray:
    """Draw the hops that touch this floor, and the rest dotted. Give the first kind, ``[hops, 2, 2]``."""
    hops = np.array([path[:-1], path[1:]], dtype=int).T
    hops = hops[hops[:, 0] != hops[:, 1]]
    on_floor = here[hops].any(axis=1)
    if len(hops):
        ax.plot(*_strokes(places[hops[~on_floor]]), ":", color=style["color"], linewidth=1, alpha=0.6)
        ax.plot(*_strokes(places[hops[on_floor]]), solid_capstyle="round", label=name, gid=name.lower(), **style)
    return places[hops[on_floor]]


def _draw_arrows(ax: Axes, hops: np.ndarray, colour: str) -> None:
    offsets = hops[:, 1] - hops[:, 0]
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
    roomy = lengths[:, 0] > 0.5
    # Past the middle, so that the arrows of a way there and back stay apart.
    at, pointing = (hops[:, 0] + 0.6 * offsets)[roomy], offsets[roomy] / lengths[roomy]
    head: dict = {"units": "inches", "width": 0.012, "scale": 12, "headwidth": 6, "headlength": 7, "headaxislength": 6}
    ax.quiver(*at.T, *pointing.T, color=colour, angles="xy", pivot="mid", zorder=3, **head)


def _mark(ax: Axes, places: np.ndarray, here: np.ndarray, rows: list[int], name: str, **style: Any) -> None:
    if on_floor := [row for row in rows if here[row]]:
        ax.plot(*places[on_floor].T, linestyle="none", label=name, gid=name.strip("_").lower(), zorder=4, **style)


def _strokes(segments: np.ndarray) -> np.ndarray:
    """Turn ``[segments, 2, 2]`` into the x and y of one line with gaps."""
    return np.pad(segments, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2).T


def _frame(ax: Axes, low: np.ndarray, high: np.ndarray) -> None:
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", xticks=[], yticks=[])
    ax.spines[:].set_color("0.8")
    x, y = low + 0.04 * (high - low)
    ax.plot([x, x + SCALE_BAR], [y, y], color="black", linewidth=1.2, solid_capstyle="butt", gid="scale")
    ax.annotate(f"{SCALE_BAR} m", (x + SCALE_BAR, y), (3, 0), textcoords="offset points", va="center", fontsize=8)


def _legend(figure: Figure, entries: dict[str, Any]) -> None:
    spacing: dict = {"columnspacing": 1, "handlelength": 1.4, "handletextpad": 0.8, "markerscale": 0.8}
    columns = int(figure.get_figwidth() / LEGEND_COLUMN)
    legend = figure.legend(
        [*entries.values()], [*entries], loc="outside lower center", ncols=columns, frameon=False, fontsize=8, **spacing
    )
    for text in legend.get_texts():
        text.set(**VERBATIM)


def _add_title(figure: Figure, ax: Axes | None, title: str) -> None:
    if not title.strip():
        return
    # Wrapped here, since matplotlib's own wrapping reads dollar signs whatever it is told.
    inches = figure.get_figwidth() * (ax.get_position().width if ax else 1)
    lines = textwrap.wrap(" ".join(title.split()), max(int(LETTERS_PER_INCH * inches), 1))
    if ax:
        ax.set_title("\n".join(lines), fontsize=9, **VERBATIM)
    else:
        figure.suptitle("\n".join(lines), fontsize=9, **VERBATIM)
        figure.set_figheight(figure.get_figheight() + LINE_HEIGHT * len(lines))


def _figure_of(ax: Axes) -> Figure:
    return cast(Figure, ax.figure.figure)  # that of a subfigure too

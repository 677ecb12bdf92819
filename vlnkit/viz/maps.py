"""Draw a house and two paths from above, as SVG."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from vlnkit.world.house import House

SIZE, MARGIN = 400, 44  # pixels
STOREY = 1.5  # metres above or below the paths beyond which viewpoints belong to other floors
SCALE_BAR = 3  # metres, the radius of success
# Both read on light and dark pages, and differ also to colour-blind eyes.
REFERENCE_COLOUR, WALKED_COLOUR = "#3b8fe0", "#e8710a"


def draw_map(
    house: House, reference: Sequence[str], walked: Sequence[str] = (), labels: Mapping[str, str] | None = None
) -> str:
    """Give an SVG image with +y up and both axes at one scale. It shows the floors that the paths touch.

    Args:
        house: The graph to draw.
        reference: The annotated path, as a wide band from a ring at the start to a square at the goal.
        walked: The agent's path, as a line that ends in a dot.
        labels: Text to put at some viewpoints.
    """
    heights = house.positions[:, 2]
    touched = heights[house.rows([*reference, *walked], "The path to draw")]
    shown = (heights > touched.min() - STOREY) & (heights < touched.max() + STOREY)
    low, high = house.positions[shown, :2].min(axis=0), house.positions[shown, :2].max(axis=0)
    scale = (SIZE - 2 * MARGIN) / max(*(high - low), SCALE_BAR)
    pixels = (SIZE / 2 + (house.positions[:, :2] - (low + high) / 2) * (scale, -scale)).round(1).tolist()
    at = dict(zip(house.viewpoints, pixels, strict=True))

    def line(name: str, path: Sequence[str], style: str) -> str:
        points = " ".join("{},{}".format(*at[viewpoint]) for viewpoint in path)
        return f'<polyline class="{name}" points="{points}" fill="none" {style}/>'

    def mark(name: str, viewpoint: str, radius: int, corners: int, style: str) -> str:
        x, y = at[viewpoint]
        frame = f'x="{x - radius:.1f}" y="{y - radius:.1f}" width="{2 * radius}" height="{2 * radius}" rx="{corners}"'
        return f'<rect class="{name}" {frame} {style}><title>{name}: {escape(viewpoint)}</title></rect>'

    edges = np.argwhere(np.triu(house.adjacent & shown & shown[:, None]))
    graph = "".join("M{} {}L{} {}".format(*pixels[here], *pixels[there]) for here, there in edges)
    dots = "".join("M{} {}h0".format(*pixels[row]) for row in np.flatnonzero(shown))
    outline = 'fill="none" stroke="currentColor" stroke-width="2"'
    shapes = [
        f'<path class="edges" d="{graph}" stroke="currentColor" opacity="0.2"/>',
        f'<path class="viewpoints" d="{dots}" stroke="currentColor" stroke-width="5" opacity="0.35"/>',
        line("reference", reference, f'stroke="{REFERENCE_COLOUR}" stroke-width="12" opacity="0.45"'),
        line("walked", walked, f'stroke="{WALKED_COLOUR}" stroke-width="3"'),
        mark("start", reference[0], 8, 8, outline),
        mark("goal", reference[-1], 9, 0, outline) if len(reference) > 1 else "",
        mark("stop", walked[-1], 5, 5, f'fill="{WALKED_COLOUR}"') if walked else "",
        f'<path class="scale" d="M12 {SIZE - 12}h{SCALE_BAR * scale:.1f}" stroke="currentColor" stroke-width="2"/>',
        _text(12 + SCALE_BAR * scale + 20, SIZE - 8, f"{SCALE_BAR} m"),
    ]
    for viewpoint, label in (labels or {}).items():
        if shown[house.index(viewpoint)]:
            shapes.append(_text(at[viewpoint][0], at[viewpoint][1] - 15, label))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {SIZE} {SIZE}" role="img" stroke-linecap="round" '
        f'stroke-linejoin="round"><title>House {escape(house.name)} from above</title>{"".join(shapes)}</svg>'
    )


def _text(x: float, y: float, text: str) -> str:
    style = 'fill="currentColor" font-size="14" font-family="sans-serif" text-anchor="middle"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'

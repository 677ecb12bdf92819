"""A data root with the hand-drawn flat of ``tests.world.drawn``, whose captions name their own view."""

from tests.world.drawn import PLACES, connectivity, save
from vlnkit.env import STOP


def write_flat(root, *paths):
    """Write the flat, and an episode for each path to ``split.json``. Its instruction is "Walk <path>."."""
    save(root / "connectivity/flat_connectivity.json", connectivity())
    views = {name: {view: {"global_cap": f"{name} view {view}"} for view in range(36)} for name in PLACES}
    save(root / "captions/flat.json", views)
    items = [
        {"path_id": number, "scan": "flat", "path": list(path), "heading": 0.0, "instructions": [f"Walk {path}."]}
        for number, path in enumerate(paths)
    ]
    save(root / "split.json", items)
    return root


def towards(one, viewpoint):
    """Give the action that moves to a viewpoint, or that stops for "."."""
    return STOP if viewpoint == "." else [candidate.viewpoint for candidate in one.candidates].index(viewpoint)

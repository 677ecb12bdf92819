"""Pictures of a world whose colour is its direction, so that each view's pixels are known without the library."""

import numpy as np
from PIL import Image

from vlnkit.cli.main import main

SIZE = (64, 48)
PLAN = "viewpoint,x,y,heading,links\nhall,0,0,0,kitchen\nkitchen,0,4,90,\nbath,3,0,215,hall\n"


def vlnkit(*arguments):
    main([str(argument) for argument in arguments])


def unit(heading, elevation):
    heading, elevation = np.broadcast_arrays(np.radians(heading), np.radians(elevation))
    return np.stack([np.sin(heading) * np.cos(elevation), np.cos(heading) * np.cos(elevation), np.sin(elevation)], -1)


def colour(rays):
    return np.round(127.5 + 127.5 * rays / np.linalg.norm(rays, axis=-1, keepdims=True)).astype(np.uint8)


def panorama_rays(heading, height=128):
    """Give the directions in an equirectangular picture whose middle faces ``heading`` degrees."""
    steps = (np.arange(2 * height) + 0.5) * 180 / height
    return unit(heading - 180 + steps, 90 - steps[:height, None])


def skybox_faces(rotation, side=64):
    u, v = np.meshgrid(*[(np.arange(side) + 0.5) * 2 / side - 1] * 2)
    one = np.ones_like(u)
    rays = [(-u, -one, -v), (-u, v, -one), (-one, v, u), (u, v, one), (one, v, -u), (-u, one, v)]
    return [colour(np.stack(face, -1) @ rotation.T) for face in rays]


def expected_views(size=SIZE):
    width, height = size
    column, row = np.meshgrid(np.arange(width) + 0.5 - width / 2, np.arange(height) + 0.5 - height / 2)
    views = []
    for view in range(36):
        heading, elevation = 30 * (view % 12), 30 * (view // 12 - 1)
        forward, right, up = unit(heading, elevation), unit(heading + 90, 0), unit(heading, elevation + 90)
        views.append(colour(forward * height / 2 * 3**0.5 + right * column[..., None] - up * row[..., None]))
    return np.stack(views)


def save_picture(path, pixels):
    """Save without loss, whatever the name's suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")
    return path


def write_home(root, name="home"):
    """Make a house of three viewpoints, each with a panorama of its own noise, under ``root/scans``."""
    (root / f"{name}.csv").write_text(PLAN)
    vlnkit("house", root / f"{name}.csv", "--root", root)
    for seed, room in enumerate(["hall", "kitchen", "bath"]):
        blocks = np.random.default_rng(seed).integers(256, size=(8, 16, 3), dtype=np.uint8)
        save_picture(root / "scans" / name / f"{room}.png", blocks.repeat(8, axis=0).repeat(8, axis=1))
    return root


def on_pictures(command, root, *arguments):
    vlnkit(command, "scans", "--root", root, "--view-size", *SIZE, "--accelerator", "cpu", *arguments)

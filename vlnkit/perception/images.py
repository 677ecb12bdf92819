"""Find and decode a viewpoint's pictures: a skybox, an equirectangular panorama, or 36 ready-cut views."""

import io
import math
import zipfile
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from vlnkit.errors import InputError, MissingFileError, some
from vlnkit.perception.panoramas import Equirectangular, Panorama, ReadyViews, Skybox
from vlnkit.utils.reading import PathLike
from vlnkit.world.geometry import VIEW_SIZE, VIEWS, Size
from vlnkit.world.house import House

File = Path | zipfile.Path

SKYBOXES = "matterport_skybox_images"
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
FORMATS = ("JPEG", "PNG", "WEBP")
FACES = 6
VIEW_SIDES = range(16, 2049)
WIDEST_PANORAMA = 4096  # a full turn of 640x480 views has 2,600 pixels, so more would only alias
SHAPE_TOLERANCE = 0.01


def skybox_views(
    scans_dir: PathLike, house: House, viewpoint_id: str, size: Size = VIEW_SIZE, device: torch.device | str = "cpu"
) -> Tensor:
    """Give a viewpoint's views as uint8 RGB ``[36, 3, height, width]``.

    Args:
        scans_dir: A folder for each house, in any layout that ``ImageFolder`` reads.
        house: Its poses say which way each panorama faces.
        viewpoint_id: Where to look from.
        size: Width and height. The vertical field of view is always 60 degrees.
        device: Where to cut.
    """
    return ImageFolder(scans_dir, size).read(house, viewpoint_id).views(size, torch.device(device))


class ImageFolder:
    """The pictures of some houses. A viewpoint is read from the first of these in its house's folder.

    - ``matterport_skybox_images/<viewpoint>_skybox_small.jpg``, which is what the simulator reads
    - ``matterport_skybox_images/<viewpoint>_skybox<0..5>_sami.jpg``
    - ``<viewpoint>/<0..35>.jpg``
    - ``<viewpoint>.jpg``, equirectangular

    Skyboxes may still be in ``matterport_skybox_images.zip``.

    Args:
        path: The folder that holds a folder for each house.
        size: The width and height of a view.
        one_house: ``path`` is itself a house's folder.
    """

    def __init__(self, path: PathLike, size: Size = VIEW_SIZE, one_house: bool = False) -> None:
        if not all(side in VIEW_SIDES for side in size):
            raise InputError(f"A view's sides must have {VIEW_SIDES[0]} to {VIEW_SIDES[-1]} pixels, not {size}.")
        self.path, self.size, self.one_house = Path(path).expanduser(), size, one_house

    def read(self, house: House, viewpoint: str) -> Panorama | ReadyViews:
        """Decode a viewpoint's pictures."""
        rotation = house.rotations[house.index(viewpoint)]
        folder = self.path if self.one_house else self.path / house.name
        if faces := _skybox_faces(folder, house.name, viewpoint):
            return Skybox(faces, _upright(rotation, house, viewpoint))
        if (folder / viewpoint).is_dir():
            return ReadyViews(_ready_views(folder / viewpoint, self.size))
        if file := _named(_pictures(folder), [viewpoint]):
            return Equirectangular(_equirectangular(file), _upright(rotation, house, viewpoint))
        raise MissingFileError(
            f"{folder} has no picture of viewpoint {viewpoint}: no {viewpoint}.jpg or .png, no folder of its views, "
            f"and no skybox in {SKYBOXES}/ or {SKYBOXES}.zip."
        )

    def stamps(self, scan: str, viewpoint: str) -> list[tuple[int, int]]:
        """Give the size and time of each file that may hold a viewpoint's pictures, without reading any."""
        folder = self.path if self.one_house else self.path / scan
        skybox = [f"{viewpoint}_skybox_small.jpg", *_face_names(viewpoint)]
        files = [folder / f"{SKYBOXES}.zip", *_pictures(folder / viewpoint)]
        files += [place / SKYBOXES / name for place in (folder, folder / scan) for name in skybox]
        files += [folder / f"{viewpoint}{case}" for suffix in SUFFIXES for case in (suffix, suffix.upper())]
        return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, filter(Path.is_file, files))]


def _face_names(viewpoint: str) -> list[str]:
    return [f"{viewpoint}_skybox{face}_sami.jpg" for face in range(FACES)]


def _skybox_faces(folder: Path, scan: str, viewpoint: str) -> list[np.ndarray]:
    """Give the six faces, or none if the viewpoint has no skybox."""
    if strip := _skybox_file(folder, scan, f"{viewpoint}_skybox_small.jpg"):
        image = _decode(strip)
        if image.width != FACES * image.height:
            raise InputError(f"{strip} is {image.width}x{image.height}, but should be six square faces side by side.")
        return np.hsplit(np.asarray(image), FACES)
    names = _face_names(viewpoint)
    files = {name: file for name in names if (file := _skybox_file(folder, scan, name))}
    if 0 < len(files) < FACES:
        raise MissingFileError(f"{folder} lacks {some(name for name in names if name not in files)}.")
    faces = [_decode(file) for file in files.values()]
    if len({side for face in faces for side in face.size}) > 1:
        raise InputError(f"{folder}: the faces of viewpoint {viewpoint} must be squares of one size.")
    return [np.asarray(face) for face in faces]


def _skybox_file(folder: Path, scan: str, name: str) -> File | None:
    for path in (folder / SKYBOXES / name, folder / scan / SKYBOXES / name):  # the second is a zip unpacked in place
        if path.is_file():
            return path
    archive = folder / f"{SKYBOXES}.zip"
    return _members(archive, archive.stat().st_mtime_ns).get(name) if archive.is_file() else None


@lru_cache(maxsize=2)  # the house in work and the next one
def _members(archive: Path, modified: int) -> dict[str, zipfile.Path]:
    try:
        opened = zipfile.ZipFile(archive)
    except zipfile.BadZipFile as error:
        raise InputError(f"{archive} is damaged or cut short ({error}). Download it again.") from None
    return {name.rpartition("/")[2]: zipfile.Path(opened, name) for name in opened.namelist()}


def _ready_views(folder: Path, size: Size) -> np.ndarray:
    pictures = _pictures(folder)
    files = {view: file for view in range(VIEWS) if (file := _named(pictures, [f"{view}", f"{view:02}"]))}
    if missing := [f"{view}.jpg" for view in range(VIEWS) if view not in files]:
        raise MissingFileError(f"{folder} lacks {some(missing)}. It needs all views, numbered from 0 to {VIEWS - 1}.")
    views = []
    for file in files.values():
        image = _decode(file)
        if not math.isclose(image.width / image.height, size[0] / size[1], rel_tol=SHAPE_TOLERANCE):
            raise InputError(
                f"{file} is {image.width}x{image.height}, which has another shape than a view of {size[0]}x{size[1]}. "
                "Give the views' size with --view-size."
            )
        views.append(np.asarray(image.resize(size)))
    return np.stack(views)


def _equirectangular(file: Path) -> np.ndarray:
    image = _decode(file)
    if not math.isclose(image.width, 2 * image.height, rel_tol=SHAPE_TOLERANCE):
        raise InputError(
            f"{file} is {image.width}x{image.height}, but a full panorama is twice as wide as high. "
            "Export it as an equirectangular picture of 360 by 180 degrees."
        )
    height = min(image.height, WIDEST_PANORAMA // 2)
    return np.asarray(image.resize((2 * height, height)))


def _upright(rotation: np.ndarray, house: House, viewpoint: str) -> np.ndarray:
    """Refuse a pose that only holds a position, such as the identity, which would put the ceiling ahead."""
    if rotation[2, 1] > -0.5:
        raise InputError(
            f"The pose of viewpoint {viewpoint} in house {house.name} is not that of an upright camera. "
            "Write the house with `vlnkit house`, which takes each panorama's heading."
        )
    return rotation


def _pictures(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*") if file.suffix.lower() in SUFFIXES)


def _named(pictures: list[Path], stems: Sequence[str]) -> Path | None:
    found = [file for file in pictures if file.stem in stems]
    if len(found) > 1:
        raise InputError(f"Both {found[0]} and {found[1]} could be meant. Keep one.")
    return found[0] if found else None


def _decode(file: File) -> Image.Image:
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(file.read_bytes()), formats=FORMATS))
    except Image.UnidentifiedImageError:
        raise InputError(f"{file} is not a JPEG, PNG or WebP picture. Replace it.") from None
    except (OSError, SyntaxError, zipfile.BadZipFile, zlib.error, Image.DecompressionBombError) as error:
        raise InputError(f"{file} cannot be read ({str(error).rstrip('.')}). Replace it.") from None
    if image.mode.startswith("I"):  # converting would clip it to white
        raise InputError(f"{file} is a 16-bit grey picture, such as a depth map. Use one in colour.")
    return image.convert("RGB")

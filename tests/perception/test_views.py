import shutil
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.perception.painted import SIZE, colour, expected_views, panorama_rays, save_picture, skybox_faces
from tests.world.drawn import connectivity, save
from vlnkit import InputError
from vlnkit.perception import ImageFolder, skybox_views
from vlnkit.world import House

SKYBOXES = "flat/matterport_skybox_images"
TILTED = Rotation.from_euler("xyz", [-100, 7, 228], degrees=True).as_matrix()
FLAT = House("flat", ["a"], np.zeros((1, 3)), np.zeros((1, 1), bool), TILTED[None])


def errors(views, expected):
    return np.abs(views.movedim(1, -1).numpy().astype(float) - expected).mean(axis=(1, 2, 3))


def write_faces(scans):
    for number, face in enumerate(skybox_faces(TILTED)):
        save_picture(scans / SKYBOXES / f"a_skybox{number}_sami.jpg", face)


def write_strip(scans):
    return save_picture(scans / SKYBOXES / "a_skybox_small.jpg", np.hstack(skybox_faces(TILTED)))


def write_zip(scans):
    write_faces(scans)
    with zipfile.ZipFile(scans / f"{SKYBOXES}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (scans / SKYBOXES).iterdir():
            archive.writestr(f"flat//matterport_skybox_images/{file.name}", file.read_bytes())
    shutil.rmtree(scans / SKYBOXES)


def write_unpacked_in_place(scans):
    write_faces(scans / "flat")


def write_ready(scans, size=SIZE):
    for number, view in enumerate(expected_views(size)):
        save_picture(scans / "flat/a" / (f"{number}.JPG" if number % 2 else f"{number:02}.png"), view)


@pytest.mark.parametrize("scan", ["17DRP5sb8fy", "Uxmj2M2itWa"])
@pytest.mark.parametrize("left_out", ["*_small.jpg", "*_sami.jpg"])
def test_views_match_the_simulators(reference, tmp_path, scan, left_out):
    synthetic = reference / "synthetic"
    scans = shutil.copytree(synthetic / "v1/scans", tmp_path / "scans", ignore=shutil.ignore_patterns(left_out))
    house = House.from_file(synthetic / f"connectivity/{scan}_connectivity.json")
    files = sorted((synthetic / "views" / scan / house.viewpoints[0]).glob("*.png"))
    rendered = np.stack([Image.open(file).convert("RGB") for file in files])
    views = skybox_views(scans, house, house.viewpoints[0], size=(160, 120))
    assert (views.shape, views.dtype) == ((36, 3, 120, 160), torch.uint8)
    assert errors(views, rendered).max() < 0.3
    skybox = ImageFolder(scans).read(house, house.viewpoints[0])
    assert errors(skybox.cut_with_torch((160, 120), torch.device("cpu")), rendered).max() < 0.3


@pytest.mark.parametrize("write", [write_faces, write_strip, write_zip, write_unpacked_in_place, write_ready])
def test_every_layout_shows_the_world(tmp_path, write):
    write(tmp_path)
    assert errors(skybox_views(tmp_path, FLAT, "a", SIZE), expected_views()).max() < 0.3


def test_the_strip_is_preferred_as_in_the_simulator(tmp_path):
    write_faces(tmp_path)
    save_picture(tmp_path / SKYBOXES / "a_skybox_small.jpg", np.full((8, 48, 3), 9, np.uint8))
    assert skybox_views(tmp_path, FLAT, "a", SIZE).unique().tolist() == [9]


@pytest.mark.parametrize(("room", "heading"), [("hall", 0), ("kitchen", 90), ("bath", 215)])
def test_a_panorama_is_turned_by_its_heading(home, room, heading):
    save_picture(home / f"scans/home/{room}.png", colour(panorama_rays(heading)))
    house = House.from_file(home / "connectivity/home_connectivity.json")
    panorama, size = ImageFolder(home / "scans").read(house, room), (45, 31)
    for views in (panorama.cut_with_opencv(size), panorama.cut_with_torch(size, torch.device("cpu"))):
        assert errors(views, expected_views(size)).max() < 0.3


def test_ready_views_are_scaled_but_never_stretched(tmp_path):
    write_ready(tmp_path, (128, 96))
    assert errors(skybox_views(tmp_path, FLAT, "a", SIZE), expected_views()).max() < 0.5
    with pytest.raises(InputError, match=r"00.png is 128x96.*--view-size"):
        skybox_views(tmp_path, FLAT, "a", (48, 48))


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def write_panorama(scans, shape=(16, 32, 3), name="a.jpg", dtype=np.uint8):
    return save_picture(scans / "flat" / name, np.zeros(shape, dtype))


@pytest.mark.parametrize(
    ("write", "spoil", "message"),
    [
        (write_faces, lambda scans: (scans / SKYBOXES / "a_skybox4_sami.jpg").unlink(), "lacks a_skybox4_sami.jpg"),
        (write_strip, lambda scans: cut_short(scans / SKYBOXES / "a_skybox_small.jpg"), "small.jpg cannot be read"),
        (write_zip, lambda scans: cut_short(scans / f"{SKYBOXES}.zip"), "images.zip is damaged"),
        (write_ready, lambda scans: (scans / "flat/a/35.JPG").unlink(), "lacks 35.jpg"),
        (write_panorama, lambda scans: (scans / "flat/a.jpg").write_text("<html>"), "a.jpg is not a JPEG"),
        (write_panorama, lambda scans: (scans / "flat/a.jpg").unlink(), "no picture of viewpoint a"),
        (write_panorama, lambda scans: write_panorama(scans, name="a.png"), "Keep one"),
        (write_panorama, lambda scans: write_panorama(scans, (16, 64, 3)), "64x16.*twice as wide"),
        (write_panorama, lambda scans: write_panorama(scans, (16, 32), dtype=np.uint16), "16-bit grey"),
    ],
)
def test_faulty_pictures_are_named(tmp_path, write, spoil, message):
    write(tmp_path)
    spoil(tmp_path)
    with pytest.raises(InputError, match=message):
        skybox_views(tmp_path, FLAT, "a", SIZE)


def test_a_pose_without_a_direction_is_refused(tmp_path):
    write_panorama(tmp_path)
    house = House.from_file(save(tmp_path / "flat_connectivity.json", connectivity()))
    with pytest.raises(InputError, match="not that of an upright camera"):
        skybox_views(tmp_path, house, "a")

"""From a plan and its panoramas, through the commands, to an agent that follows typed instructions."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import yaml

from tests.agent.small import CAPTION_STYLE, small_agent, small_settings
from tests.perception.painted import on_pictures, panorama_rays, save_picture, vlnkit
from tests.world.drawn import save
from vlnkit import InstructionGAN, R2RDataModule
from vlnkit.world import House

ROOMS = {"hall": (0, 0), "kitchen": (0, 4), "office": (4, 4), "bedroom": (-4, 0), "bathroom": (-4, -4)}
LINKS = {"hall": ["kitchen", "bedroom"], "kitchen": ["office"], "bedroom": ["bathroom"]}
COLOURS = dict(zip(ROOMS, [(250, 0, 0), (0, 250, 0), (0, 0, 250), (250, 250, 0), (0, 250, 250)], strict=True))


def paint(house, room, heading):
    """Paint a room in its own colour, with a patch of each neighbour's where the door is."""
    rays = panorama_rays(heading, 32)
    picture = np.tile(np.uint8(COLOURS[room]), (32, 64, 1))
    for door in house.candidates(room):
        picture[rays @ (np.sin(door.heading), np.cos(door.heading), 0) > 0.8] = COLOURS[door.viewpoint]
    return picture


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_model, demo_root):
    root = tmp_path_factory.mktemp("own")
    plan = {
        room: {"x": x, "y": y, "heading": 70 * number, "links": LINKS.get(room, [])}
        for number, (room, (x, y)) in enumerate(ROOMS.items())
    }
    (root / "flat.yaml").write_text(yaml.safe_dump(plan))
    vlnkit("house", root / "flat.yaml", "--root", root)
    house = House.from_file(root / "connectivity/flat_connectivity.json")
    for room in ROOMS:
        save_picture(root / f"scans/{room}.png", paint(house, room, plan[room]["heading"]))
    on_pictures("features", root, "--backbone", tiny_model("clip"), "--output", "projected", "--out", root / "views")
    on_pictures("objects", root, "--model", tiny_model("detr"), "--threshold", 0.3, "--out", root / "lists.json")

    paths = [house.shortest_path(start, goal) for start, goal in itertools.permutations(ROOMS, 2)]
    items = [
        {"path_id": number, "scan": "flat", "path": path, "heading": 0, "instructions": [f"Go to the {path[-1]}."]}
        for number, path in enumerate(paths)
    ]
    save(root / "R2R/R2R_train.json", items)
    model = small_settings(demo_root, feature_size=8, hidden_size=32, map_layers=1, local_layers=0, **CAPTION_STYLE)
    model |= {"dropout": 0.0, "feature_dropout": 0.0, "learning_rate": 5e-3, "history_views": "level", "step_limit": 6}
    data = {"root": str(root), "view_features": "views", "object_lists": "lists.json", "val_splits": ["train"]}
    recipe = {
        "model": {"class_path": "vlnkit.WPCLAgent", "init_args": model | {"schedule": "linear"}},
        "data": {"class_path": "vlnkit.R2RDataModule", "init_args": data | {"batch_size": 10}},
        "trainer": {"max_steps": 120, "val_check_interval": 120, "accelerator": "cpu", "precision": 32},
    }
    (root / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    vlnkit("fit", "--config", root / "recipe.yaml", "--trainer.default_root_dir", root / "run")
    return root


def follow(root, instruction, *options):
    vlnkit("follow", root / "run/last.ckpt", instruction, "--out", root / "route.svg", *options)


@pytest.mark.parametrize("route", ["hall -> kitchen -> office", "hall -> bedroom -> bathroom", "office -> kitchen"])
def test_the_agent_goes_where_it_is_told(trained, capsys, route):
    rooms = route.split(" -> ")
    follow(trained, f"Go to the {rooms[-1]}.", "--start", rooms[0])
    assert capsys.readouterr().out == f"{route}\nWalked {4 * len(rooms) - 4}.0 m.\n"
    drawing = ElementTree.parse(trained / "route.svg")
    assert drawing.find(".//*[@id='agent']/*").get("d").count("L") == len(rooms) - 1


def test_a_speaker_describes_routes_in_the_house(trained, tiny_llama):
    torch.manual_seed(0)
    speaker = InstructionGAN(tiny_llama, tiny_llama, feature_size=8, quantization=None, max_tokens=6)
    scenes = R2RDataModule(trained, "views", object_lists="lists.json").scenes_for(speaker)
    one, other = (speaker.describe(["hall", room], scenes, "flat") for room in LINKS["hall"])
    assert one and one != other


def test_an_agent_that_chooses_objects_names_its_choice(trained, demo_root, tiny_model, tmp_path, capsys):
    seen = {"visible_pos": [12], "bbox2d": [[100, 100, 200, 200]]}
    save(trained / "REVERIE/BBoxes.json", {f"flat_{room}": {f"{room}-lamp": seen} for room in ROOMS})
    on_pictures("features", trained, "--backbone", tiny_model("clip"), "--objects", "--out", tmp_path / "objects")
    small_agent(demo_root, feature_size=8, object_feature_size=64).save(tmp_path / "agent.ckpt")
    capsys.readouterr()
    inputs = ["--root", trained, "--view-features", "views", "--object-features", tmp_path / "objects"]
    vlnkit("follow", tmp_path / "agent.ckpt", "Find a lamp.", "--start", "hall", *inputs, "--out", tmp_path / "a.svg")
    route, _, choice = capsys.readouterr().out.splitlines()
    assert choice == f"Chose object {route.split()[-1]}-lamp."


def test_other_features_of_the_same_width_are_refused(trained, tiny_model, capsys):
    options = ["--backbone", tiny_model("clip"), "--output", "projected", "--view-size", 32, 24]
    on_pictures("features", trained, *options, "--out", trained / "coarse")
    with pytest.raises(SystemExit, match="1"):
        follow(trained, "Go to the office.", "--start", "hall", "--view-features", "coarse")
    assert "was trained on other view features" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("instruction", "start", "message"),
    [("Go up.", "attic", "no viewpoint attic"), (" ", "hall", "The instruction is empty")],
)
def test_mistakes_are_explained(trained, capsys, instruction, start, message):
    with pytest.raises(SystemExit, match="1"):
        follow(trained, instruction, "--start", start)
    assert message in capsys.readouterr().err


def test_a_checkpoint_without_options_needs_its_data_named(trained, tmp_path, capsys):
    checkpoint = torch.load(trained / "run/last.ckpt", weights_only=True)
    del checkpoint["vlnkit"]["options"], checkpoint["vlnkit"]["data"]
    torch.save(checkpoint, tmp_path / "bare.ckpt")
    command = ["follow", tmp_path / "bare.ckpt", "Go to the kitchen.", "--start", "hall", "--out", tmp_path / "a.svg"]
    with pytest.raises(SystemExit, match="1"):
        vlnkit(*command)
    assert "does not say where its data is" in capsys.readouterr().err
    vlnkit(*command, "--root", trained, "--view-features", "views")
    assert capsys.readouterr().out.startswith("hall -> kitchen\n")

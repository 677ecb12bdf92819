"""Write generated houses as a data root, in the benchmarks' own file formats."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py
import numpy as np

from vlnkit.demo import routes, sights
from vlnkit.demo.homes import Home, generate_home
from vlnkit.files.features.lists import ObjectLists
from vlnkit.files.record_files import write_records
from vlnkit.utils.outputs import check_output
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import atomic, write_json, write_text
from vlnkit.world.house import SUFFIX

SOON_SPLITS = {"val_seen": "val_unseen_instrs", "val_unseen": "val_unseen_house"}
ROOM_NAMES = "rooms.json"
SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def write_dataset(
    root: PathLike,
    *,
    train_houses: int = 4,
    unseen_houses: int = 2,
    train_paths: int = 8,
    eval_paths: int = 3,
    grid: tuple[int, int] = (3, 3),
    feature_size: int = 32,
    soon_feature_size: int = 48,
    logits: int = 0,
    seed: int = 0,
) -> Path:
    """Write a data root for all of vlnkit's tasks, and give its path.

    Beside ``connectivity/``, ``captions/`` and the tasks' folders it holds ``views.hdf5``, REVERIE's ``objects.hdf5``,
    ``soon_objects.hdf5``, ``object_lists.json``, a BERT-style ``tokenizer/``, and ``rooms.json`` to label maps with.

    Args:
        root: A new or empty folder.
        train_houses: Houses in the train and val_seen splits.
        unseen_houses: Houses in val_unseen, and again in test.
        train_paths: Training items in each house.
        eval_paths: Items in each house of the other splits.
        grid: A house's rooms along x and y.
        feature_size: The width of the view features and of REVERIE's object features.
        soon_feature_size: The width of SOON's object features.
        logits: Columns that follow the features in every file, where DUET's have class logits.
        seed: The same seed gives the same data.
    """
    check_output(root)
    random = np.random.default_rng(seed)
    homes = [generate_home(f"house{number:03}", grid, random) for number in range(train_houses + 2 * unseen_houses)]
    splits: dict[str, list[routes.Route]] = {"train": [], "val_seen": [], "val_unseen": [], "test": []}
    for number, home in enumerate(homes):
        first = sum(map(len, splits.values()))
        if number < train_houses:
            drawn = routes.sample_routes(home, train_paths + eval_paths, first, random)
            splits["train"] += drawn[:train_paths]
            splits["val_seen"] += drawn[train_paths:]
        else:
            split = "val_unseen" if number < train_houses + unseen_houses else "test"
            splits[split] += routes.sample_routes(home, eval_paths, first, random)

    with atomic(root) as folder:
        for home in homes:
            _write_house(folder, home)
        _write_annotations(folder, splits, random)
        _write_features(
            folder, homes, *(sights.Camera(size, logits, random) for size in (feature_size, soon_feature_size))
        )
        lists = {key: sights.names_in_view(home, viewpoint) for key, home, viewpoint in _viewpoints(homes)}
        ObjectLists(lists, {"input": "generated"}).save(folder / "object_lists.json")
        _write_tokenizer(folder / "tokenizer")
        rooms = {home.house.name: {center: home.rooms[center] for center in home.centers} for home in homes}
        write_json(folder / ROOM_NAMES, rooms)
    return Path(root)


def _viewpoints(homes: Sequence[Home]) -> Iterable[tuple[str, Home, str]]:
    return (
        (f"{home.house.name}_{viewpoint}", home, viewpoint) for home in homes for viewpoint in home.house.viewpoints
    )


def _write_house(root: Path, home: Home) -> None:
    house = home.house
    records = [
        {
            "image_id": viewpoint,
            "pose": [1, 0, 0, x, 0, 1, 0, y, 0, 0, 1, z, 0, 0, 0, 1],
            "included": True,
            "visible": neighbours,
            "unobstructed": neighbours,
            "height": z,
        }
        for viewpoint, (x, y, z), neighbours in zip(
            house.viewpoints, house.positions.tolist(), house.adjacent.tolist(), strict=True
        )
    ]
    write_json(root / "connectivity" / f"{house.name}{SUFFIX}", records)
    captions = {viewpoint: sights.captions(home, viewpoint) for viewpoint in house.viewpoints}
    write_json(root / "captions" / f"{house.name}.json", captions)
    for key, _, viewpoint in _viewpoints([home]):
        boxes = {
            thing.id: {"name": thing.name, "visible_pos": [thing.view], "bbox2d": [sights.pixel_box(thing)]}
            for thing in home.things[viewpoint]
        }
        write_json(root / "REVERIE" / "BBox" / f"{key}.json", {viewpoint: boxes})


def _write_annotations(root: Path, splits: dict[str, list[routes.Route]], random: np.random.Generator) -> None:
    for split, drawn in splits.items():
        files = {
            f"R2R/R2R_{split}.json": routes.r2r_record,
            f"REVERIE/REVERIE_{split}.json": routes.reverie_record,
            f"SOON/{SOON_SPLITS.get(split, split)}.json": routes.soon_record,
        }
        records = {name: [one(route, split != "test", random) for route in drawn] for name, one in files.items()}
        r2r = records[f"R2R/R2R_{split}.json"]
        records[f"RxR/rxr_{split}_guide.jsonl.gz"] = [line for item in r2r for line in routes.rxr_records(item)]
        records[f"CVDN/{split}.json"] = list(map(routes.cvdn_record, drawn, r2r))
        for name, listed in records.items():
            write_records(root / name, listed)


def _write_features(root: Path, homes: Sequence[Home], camera: sights.Camera, soon_camera: sights.Camera) -> None:
    with (
        h5py.File(root / "views.hdf5", "w") as views,
        h5py.File(root / "objects.hdf5", "w") as reverie,
        h5py.File(root / "soon_objects.hdf5", "w") as soon,
    ):
        for key, home, viewpoint in _viewpoints(homes):
            views[key] = camera.views(home, viewpoint)
            if not (things := home.things[viewpoint]):
                continue
            reverie[key], soon[key] = camera.objects(things), soon_camera.objects(things)
            shared = {
                "obj_ids": [thing.id for thing in things],
                "directions": [(thing.heading, thing.elevation) for thing in things],
            }
            reverie[key].attrs.update(shared, sizes=[sights.pixel_box(thing)[2:] for thing in things])
            soon[key].attrs.update(shared, bboxes=[sights.pixel_corners(thing) for thing in things])


def _write_tokenizer(folder: Path) -> None:
    words = sorted(set(re.findall(r"\w+|\.", " ".join(routes.PHRASES).lower())))
    write_text(folder / "vocab.txt", "\n".join([*SPECIAL_TOKENS, *words]) + "\n")
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer", "model_max_length": 512})

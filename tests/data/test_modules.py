import pickle
import shutil
from collections import Counter
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from tests.world.drawn import load, save, save_lines
from vlnkit import InputError, R2RDataModule, REVERIEDataModule, SOONDataModule
from vlnkit.data.needs import DataNeeds

MODULES = [R2RDataModule, REVERIEDataModule, SOONDataModule]


def attached(data, **asked):
    """Give a DataModule the Trainer's view of a module that asks for these things."""
    trainer = {"global_rank": 0, "world_size": 1, "accumulate_grad_batches": 1, "limit_val_batches": 1.0}
    data.trainer = SimpleNamespace(lightning_module=SimpleNamespace(data_needs=DataNeeds(**asked)), **trainer)
    return data


def episodes(loader):
    return [episode for batch in loader for episode in batch.episodes]


@pytest.mark.parametrize(
    ("module", "sizes"),
    [
        (R2RDataModule, {"val_seen": 18, "val_unseen": 12}),
        (REVERIEDataModule, {"val_seen": 18, "val_unseen": 12}),
        (SOONDataModule, {"val_unseen_instrs": 12, "val_unseen_house": 8}),
    ],
)
def test_validation_covers_every_instruction_and_ends_with_the_unseen_houses(demo_root, module, sizes):
    data = module(demo_root, "views.hdf5", eval_batch_size=5)
    data.setup("fit")
    found = [(next(iter(one)).split, len({each.instr_id for each in episodes(one)})) for one in data.val_dataloader()]
    assert found == list(sizes.items())


def test_the_speaker_is_evaluated_on_items_which_need_no_text(own_root):
    paths = [record | {"instructions": []} for record in load(own_root / "R2R/R2R_val_unseen.json")]
    data = R2RDataModule(own_root, "views.hdf5", predict_split=str(save(own_root / "paths.json", paths)))
    attached(data, describes_items=True).setup("predict")
    assert {one.instr_id for one in episodes(data.predict_dataloader())} == {str(one["path_id"]) for one in paths}
    with pytest.raises(InputError, match="has no instruction"):
        attached(data, describes_items=False).setup("predict")


def test_an_empty_instruction_is_not_trained_on(own_root):
    save(own_root / "extra.json", [load(own_root / "R2R/R2R_train.json")[0] | {"instructions": ["Go.", " "]}])
    with pytest.raises(InputError, match=r"extra.json: item 0 has no instruction, or an empty one"):
        R2RDataModule(own_root, "views.hdf5", extra_annotations=["extra.json"]).train_dataloader()


@pytest.mark.parametrize("module", MODULES)
def test_an_empty_root_says_what_is_missing_and_where_to_get_it(tmp_path, module):
    with pytest.raises(
        FileNotFoundError,
        match=rf"(?s)train split. Looked for:.*{tmp_path.name}.*train.json.*vlnkit download {module.task}",
    ):
        module(tmp_path).setup("fit")


@pytest.mark.parametrize("setting", ["view_features", "object_features", "object_lists"])
def test_a_missing_input_is_never_replaced_by_nothing(demo_root, setting):
    data = REVERIEDataModule(demo_root, **{"view_features": "views.hdf5", setting: "absent.hdf5"})
    with pytest.raises(FileNotFoundError, match=rf"(?s){setting.replace('_', ' ')}.*absent.hdf5.*docs/data.md"):
        data.setup("validate")


def test_only_the_splits_in_use_must_exist(own_root):
    for split in ("train", "val_seen", "test"):
        (own_root / f"R2R/R2R_{split}.json").unlink()
    data = R2RDataModule(own_root, "views.hdf5")
    data.setup("validate")
    assert [len(episodes(loader)) for loader in data.val_dataloader()] == [12]


@pytest.mark.parametrize("module", MODULES)
def test_a_split_without_answers_can_be_predicted_but_not_tested(demo_root, module):
    data = module(demo_root, "views.hdf5")
    with pytest.raises(InputError, match=r"answers of test are withheld.*vlnkit predict --split test"):
        data.setup("test")
    data.setup("predict")
    assert {len(episode.item.path) for episode in episodes(data.predict_dataloader())} == {1}


def test_a_viewpoint_without_features_is_reported_before_training(own_root):
    viewpoint = load(own_root / "connectivity/house003_connectivity.json")[1]["image_id"]
    with h5py.File(own_root / "views.hdf5", "a") as file:
        del file[f"house003_{viewpoint}"]
    with pytest.raises(InputError, match=f"views.hdf5 has no features for house house003 at {viewpoint}"):
        R2RDataModule(own_root, "views.hdf5").setup("fit")


@pytest.fixture
def wide_views(tmp_path):
    views = np.random.default_rng(0).normal(size=(36, 1768)).astype(np.float32)
    with h5py.File(tmp_path / "wide.hdf5", "w") as file:
        file["flat_a"] = views
    return tmp_path / "wide.hdf5", views


def test_the_thousand_logits_after_the_features_are_dropped(demo_root, wide_views):
    file, views = wide_views
    for data in R2RDataModule(demo_root, file, 768), attached(R2RDataModule(demo_root, file), feature_size=768):
        np.testing.assert_array_equal(data.scenes.views("flat", "a"), views[:, :768])


@pytest.mark.parametrize(
    ("given", "read", "message"),
    [
        (2048, 2048, "width 1768, but feature_size is 2048"),
        (None, 2048, "width 1768, but the model reads 2048"),
        (None, 512, "the model reads 512.*only the first 512 columns"),
    ],
)
def test_a_width_that_does_not_fit_is_reported(demo_root, wide_views, given, read, message):
    with pytest.raises(InputError, match=message):
        attached(R2RDataModule(demo_root, wide_views[0], given), feature_size=read).build_scenes()


def test_objects_from_the_views_backbone_lose_their_logits_too(demo_root):
    assert (
        REVERIEDataModule(demo_root, "views.hdf5", 16, object_features="objects.hdf5").scenes.object_feature_size == 16
    )
    data = SOONDataModule(demo_root, "views.hdf5", 16, object_features="soon_objects.hdf5")
    item = attached(data, object_feature_size=24).items("train")[0]
    assert data.scenes.objects(item.scan, item.path[-1]).features.shape == (3, 24)


def test_soon_labels_come_from_the_polygons(demo_root):
    """The generated SOON and REVERIE items ask for the same objects, and REVERIE's are known by id."""
    data = SOONDataModule(demo_root, "views.hdf5", object_features="soon_objects.hdf5")
    ids = [str(record["objId"]) for record in load(demo_root / "REVERIE/REVERIE_train.json")]
    for item, object_id in zip(data.items("train")[::2], ids, strict=True):
        for viewpoint in item.target.viewpoints:
            objects = data.scenes.objects(item.scan, viewpoint)
            assert objects.ids[item.target.find(viewpoint, objects.ids, objects.directions)] == object_id


def test_training_redraws_the_goal_among_the_viewpoints_that_see_the_target(demo_root):
    data = REVERIEDataModule(demo_root, "views.hdf5")
    item = next(item for item in data.items("train") if len(item.target.viewpoints) == 2)

    def paths(data):
        loader = data.train_dataloader()
        return {one.item.path for _ in range(5) for one in episodes(loader) if one.item.id == item.id}

    house = data.scenes.houses[item.scan]
    assert paths(data) == {house.shortest_path(item.path[0], goal) for goal in item.target.viewpoints}
    assert paths(attached(data, describes_items=True)) == {item.path}
    assert paths(REVERIEDataModule(demo_root, "views.hdf5", redraw_goals=False)) == {item.path}


def test_soon_starts_at_random_in_training_and_at_duets_heading_in_evaluation(demo_root):
    data = SOONDataModule(demo_root, "views.hdf5")
    assert len({episode.item.heading for episode in episodes(data.train_dataloader())}) == 24
    assert {episode.item.heading for episode in episodes(data.val_dataloader()[0])} == {1.52}
    limits = [next(iter(loader)).most_objects for loader in (data.train_dataloader(), data.predict_dataloader())]
    assert limits == [100, None]


@pytest.mark.parametrize(("share", "extras"), [(None, 4), (0.5, 20)])
def test_extra_files_with_text_or_token_ids_mix_in(demo_root, tmp_path, share, extras):
    walk = {key: load(demo_root / "R2R/R2R_train.json")[0][key] for key in ("scan", "path", "heading")}
    files = [
        save(tmp_path / "spoken.json", [walk | {"path_id": "x", "instructions": ["Go.", "Run."]}]),
        save_lines(
            tmp_path / "ids.jsonl", [walk | {"instr_id": name, "instr_encoding": [2, 3]} for name in ("x1", "x2")]
        ),
    ]
    data = R2RDataModule(demo_root, "views.hdf5", extra_annotations=files, extra_share=share)
    counts = Counter(one.instr_id for one in episodes(data.train_dataloader()) if one.instr_id.startswith("x"))
    assert counts == dict.fromkeys(["x_0", "x_1", "x1", "x2"], extras // 4)


def test_a_prepared_datamodule_can_be_sent_to_another_process(demo_root):
    data = REVERIEDataModule(demo_root, "views.hdf5", object_features="objects.hdf5", object_lists="object_lists.json")
    data.setup("fit")
    assert episodes(pickle.loads(pickle.dumps(data)).train_dataloader()) == episodes(data.train_dataloader())


@pytest.fixture(scope="module")
def duet_tree(demo_root, tmp_path_factory):
    """The generated data, arranged as DUET's ``datasets`` folder."""
    root = tmp_path_factory.mktemp("datasets")
    shutil.copytree(demo_root / "connectivity", root / "R2R/connectivity")
    features = {
        "views.hdf5": "R2R/features/pth_vit_base_patch16_224_imagenet.hdf5",
        "objects.hdf5": "REVERIE/features/objects.hdf5",
        "soon_objects.hdf5": "SOON/features/objects.hdf5",
    }
    for source, place in features.items():
        (root / place).parent.mkdir(parents=True)
        shutil.copy(demo_root / source, root / place)
    for file in [*demo_root.glob("R2R/*.json"), *demo_root.glob("REVERIE/*.json")]:
        records = [record | {"instr_encodings": [[101, 102]] * 3} for record in load(file)]
        save(root / file.parent.name / f"annotations/{file.stem}_enc.json", records)
    boxes = {file.stem: load(file).popitem()[1] for file in demo_root.glob("REVERIE/BBox/*")}
    save(root / "REVERIE/annotations/BBoxes.json", boxes)
    for split in ("train", "val_unseen_house"):
        lines = [
            {
                "path_id": f"{number}-{index}",
                "scan": record["bboxes"][0]["scan"],
                "path": path,
                "bboxes": record["bboxes"],
                "instructions": [{"full": parts[4]} for parts in record["instructions"]],
                "instr_encodings": [{"full": [101, 102]}],
            }
            for number, record in enumerate(load(demo_root / f"SOON/{split}.json"))
            for index, path in enumerate(record["path"])
        ]
        save_lines(root / f"SOON/annotations/bert_enc/{split}_enc_pseudo_obj_label.jsonl", lines)
    return root


@pytest.mark.parametrize(
    ("module", "object_width"), [(R2RDataModule, 0), (REVERIEDataModule, 20), (SOONDataModule, 28)]
)
def test_duets_tree_is_a_root_that_gives_the_same_episodes_and_is_never_written(
    demo_root, duet_tree, module, object_width
):
    def summary(data):
        drawn = episodes(data.train_dataloader())
        return [(one.instr_id, one.instruction.text, one.item.path, one.item.target) for one in drawn]

    before = sorted(duet_tree.rglob("*"))
    data = module(duet_tree, **({"object_features": "objects.hdf5"} if object_width else {}))
    data.setup("fit")
    assert summary(data) == summary(module(demo_root, "views.hdf5"))
    assert data.items("train")[0].instructions[0].token_ids == (101, 102)
    assert data.scenes.object_feature_size == object_width
    assert sorted(duet_tree.rglob("*")) == before

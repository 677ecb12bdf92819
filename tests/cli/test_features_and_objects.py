import h5py
import numpy as np
import pytest

from tests.world.drawn import save
from vlnkit import InputError, REVERIEDataModule
from vlnkit.cli.main import main
from vlnkit.files import FeatureStore, ObjectLists, ObjectStore


@pytest.mark.parametrize(
    ("name", "store", "options"), [("views", FeatureStore, []), ("objects", ObjectStore, ["--objects"])]
)
def test_hdf5_becomes_a_store(demo_root, tmp_path, capsys, name, store, options):
    main(["features", str(demo_root / f"{name}.hdf5"), "--out", str(tmp_path / "store"), *options])
    with h5py.File(demo_root / f"{name}.hdf5") as file:
        np.testing.assert_array_equal(store(tmp_path / "store").rows, np.concatenate(list(file.values())))
        assert f"width 20 at {len(file)} viewpoints" in capsys.readouterr().out


def test_the_commands_make_what_a_datamodule_makes_from_captions(demo_root, tiny_bert, tmp_path):
    outputs = {name: tmp_path / name for name in ("view_features", "object_features", "object_lists")}
    shared = ["--root", str(demo_root), "--encoder", str(tiny_bert), "--out"]
    main(["features", *shared, str(outputs["view_features"])])
    main(["features", "--objects", *shared, str(outputs["object_features"])])
    main(["objects", str(demo_root / "captions"), "--out", str(outputs["object_lists"])])
    made = REVERIEDataModule(demo_root, **outputs).scenes
    cached = REVERIEDataModule(demo_root, caption_encoder=str(tiny_bert), **dict.fromkeys(outputs, "captions")).scenes
    np.testing.assert_array_equal(made.view_store.rows, cached.view_store.rows)
    np.testing.assert_array_equal(made.object_store.rows, cached.object_store.rows)
    assert made.object_lists.counts() == cached.object_lists.counts()


def test_a_folder_in_use_is_left_alone(demo_root, tmp_path, capsys):
    mine = save(tmp_path / "notes.json", "mine")
    with pytest.raises(SystemExit, match="1"):
        main(["features", str(demo_root / "views.hdf5"), "--out", str(tmp_path)])
    assert "already exists" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [mine]


def test_objects_reports_the_commonest_names_and_the_share_of_positive_pairs(tmp_path, capsys):
    ObjectLists({"flat_a": [["lamp"]] * 15 + [["chairs"]] * 21}).save(tmp_path / "lists.json")
    main(["objects", str(tmp_path / "lists.json")])
    output = capsys.readouterr().out
    assert "chair (21), lamp (15)" in output
    assert "50.0%" in output  # 105 + 210 of 630 pairs


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("features --out store --accelerator cpu", "--accelerator applies only with --backbone"),
        ("features scans --out store --backbone clip --encoder other", "--encoder applies only with captions"),
        ("objects --batch-size 2", "--batch-size applies only with --model"),
        ("objects lists.json --detections-only", "--detections-only applies only with captions"),
        ("objects llava.answers.jsonl --out llava.answers.jsonl", "marks raw answers"),
    ],
)
def test_an_option_that_would_do_nothing_or_destroy_answers_is_refused(capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert message in capsys.readouterr().err


def test_only_captions_have_detections(demo_root):
    with pytest.raises(InputError, match="only to a captions folder"):
        REVERIEDataModule(demo_root, "views.hdf5", object_lists="object_lists.json:detections").build_scenes()

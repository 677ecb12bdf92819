import h5py
import numpy as np
import pytest

from tests.cli.running import refusal, vlnkit
from tests.world.drawn import save
from vlnkit import InputError, REVERIEDataModule
from vlnkit.cli.main import main
from vlnkit.files import FeatureStore, ObjectLists, ObjectStore
from vlnkit.jobs.journal import sole_job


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


def test_a_store_and_its_export_are_replaced_only_when_asked(demo_root, tmp_path, capsys):
    vlnkit("features", demo_root / "views.hdf5", "--out", tmp_path / "v.hdf5")
    objects = ["features", demo_root / "objects.hdf5", "--objects", "--out"]
    for name in ("v", "v.hdf5", "v.h5"):
        assert "already exists" in refusal(capsys, *objects, tmp_path / name)
    assert "did not write" in refusal(capsys, *objects, tmp_path, "--overwrite")
    vlnkit(*objects, tmp_path / "v.hdf5", "--overwrite")
    assert ObjectStore(tmp_path / "v").fingerprint == ObjectStore.open(tmp_path / "v.hdf5").fingerprint
    assert sorted(path.name for path in tmp_path.iterdir()) == ["v", "v.hdf5"]


def test_lists_replace_only_those_that_the_same_source_gave(demo_root, tmp_path, capsys):
    precious = ObjectLists({"flat_a": [["lamp"]] * 36})
    for _ in range(2):
        precious.save(out := tmp_path / "llava.json")
    assert "already exists" in refusal(capsys, "objects", "--root", demo_root, "--out", out)
    assert "also an input" in refusal(capsys, "objects", out, "--out", out)
    assert ObjectLists.from_file(out).vocabulary == ["lamp"]
    vlnkit("objects", "--root", demo_root, "--out", out, "--overwrite")
    vlnkit("objects", "--root", demo_root, "--out", out, "--detections-only")
    assert ObjectLists.from_file(out).source == {"input": "captions", "nouns": False}
    assert "already exists" in refusal(capsys, "objects", demo_root / "object_lists.json", "--out", out)
    with pytest.raises(InputError, match="already exists"):
        precious.save(out)


def test_a_plan_replaces_only_its_own_house(own_root, tmp_path, capsys):
    graph, plan = own_root / "connectivity/house000_connectivity.json", tmp_path / "flat.csv"
    real, command = graph.read_bytes(), ["house", plan, "--root", own_root, "--name", "house000"]
    plan.write_text("viewpoint,x,y,heading,links\nhall,0,0,0,bath\nbath,0,4,0,\n")
    assert "already exists" in refusal(capsys, *command)
    assert graph.read_bytes() == real
    vlnkit(*command, "--overwrite")
    plan.write_text(plan.read_text().replace("bath", "attic"))
    vlnkit(*command)
    assert "attic" in graph.read_text()


@pytest.mark.parametrize("command", ["features views.hdf5", "features --backbone x", "objects", "objects --model x"])
def test_a_second_job_on_one_output_is_refused(demo_root, tmp_path, capsys, command):
    with sole_job(tmp_path / "out"):
        assert "Another job" in refusal(capsys, *command.split(), "--root", demo_root, "--out", tmp_path / "out")


def test_options_for_another_kind_of_source_are_refused(demo_root, tmp_path, capsys):
    store, out = FeatureStore.open(demo_root / "views.hdf5").path, ["--out", tmp_path / "out.hdf5"]
    assert "only with captions" in refusal(capsys, "features", demo_root / "views.hdf5", "--encoder", "x", *out)
    assert "holds view features" in refusal(capsys, "features", store, "--objects", *out)
    answers = save(tmp_path / "a.jsonl", {"format_version": 1, "source": {"kind": "image-text"}})
    assert "no scores" in refusal(capsys, "objects", answers, "--threshold", 0.5)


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

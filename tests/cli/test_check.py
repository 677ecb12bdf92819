import shutil

import h5py
import numpy as np
import pytest

from tests.cli.running import refusal, vlnkit
from tests.world.drawn import load, save
from vlnkit.files import ObjectStore
from vlnkit.files.root import DUET_VIEWS


def check(capsys, root):
    """Give what is printed for a root with problems."""
    with pytest.raises(SystemExit, match="1"):
        vlnkit("check", root)
    return capsys.readouterr()


def runnable(printed):
    return set(printed.partition("Recipes that can run:")[2].partition("\n\n")[0].replace(",", "").split())


def test_a_sound_root_is_described_with_the_recipes_that_it_can_run(own_root, capsys):
    vlnkit("check", own_root)
    printed = capsys.readouterr().out
    lines = {" ".join(line.split()) for line in printed.splitlines()}
    assert lines >= {
        "connectivity 7 houses, 84 viewpoints",
        "R2R/R2R_train.json 36 episodes in 3 houses",
        "SOON/test.json 8 episodes in 2 houses, answers withheld",
        "views.hdf5 view features of width 20, for 7 houses",
        "captions captions, for 7 houses",
        "No problems.",
    }
    assert {"r2r-captions", "reverie-captions"} <= runnable(printed) and "r2r-duet" not in runnable(printed)

    (own_root / "R2R/features").mkdir()
    (own_root / "views.hdf5").rename(own_root / "R2R/features" / DUET_VIEWS)
    shutil.rmtree(own_root / "captions")
    vlnkit("check", own_root)
    printed = capsys.readouterr().out
    assert runnable(printed) == {"r2r-duet"}
    assert "Recipes that need `vlnkit download captions`:\n  cvdn-captions, multitask-captions, r2r-captions" in printed

    shutil.rmtree(own_root / "connectivity")
    assert "Recipes that need `vlnkit download r2r`:\n  r2r-duet\n" in check(capsys, own_root).out


def test_every_problem_is_reported_at_once(own_root, capsys):
    first, second, *rest = load(own_root / "R2R/R2R_train.json")
    save(own_root / "R2R/R2R_train.json", [first | {"path": ["attic"]}, second | {"path": ["cellar"]}, *rest])
    first, second, *rest = load(own_root / "R2R/R2R_val_seen.json")
    save(own_root / "R2R/R2R_val_seen.json", [first | {"heading": None}, second | {"path": 7}, *rest])
    save(own_root / "R2R/R2R_val_unseen.json", [first | {"instructions": [" "]}])
    shutil.copy(own_root / "REVERIE/REVERIE_val_seen.json", own_root / "R2R/R2R_test.json")
    next(own_root.glob("REVERIE/BBox/house000*")).unlink()
    (own_root / "captions/house004.json").unlink()
    for name in ("connectivity/house006_connectivity.json", "objects.hdf5", "object_lists.json"):
        (own_root / name).write_bytes((own_root / name).read_bytes()[:500])
    with h5py.File(own_root / "views.hdf5", "a") as file:
        file[next(iter(file))][0, 0] = np.nan

    store = ObjectStore.convert(own_root / "soon_objects.hdf5", own_root / "store").path
    (store / "objects.npz").write_bytes((store / "objects.npz").read_bytes()[:500])

    printed, problems = check(capsys, own_root)
    for problem in [
        "no viewpoint attic",
        "no viewpoint cellar",
        "has no 'heading'",
        "R2R_val_seen.json, at entry 2,",
        "no instruction, or an empty one",
        "belongs to REVERIE",
        "vlnkit download reverie",
        "captions has nothing for house house004",
        "house006_connectivity.json is not a valid",
        "objects.hdf5 is not a readable HDF5",
        "object_lists.json is not a valid",
        "NaN",
        "objects.npz is incomplete",
    ]:
        assert problems.count(problem) == 1, problem
    assert runnable(printed) == {"none"}


def test_a_large_feature_file_is_read_only_if_asked(own_root, capsys, monkeypatch):
    monkeypatch.setattr("vlnkit.download.survey.QUICK_BYTES", 0)
    with h5py.File(own_root / "views.hdf5", "a") as file:
        del file[key := next(iter(file))]
    vlnkit("check", own_root)
    assert "without --full" in capsys.readouterr().out
    assert f"nothing for house {key.replace('_', ' at ')}" in refusal(capsys, "check", own_root, "--full")


@pytest.mark.parametrize("name", [".", "absent"])
def test_a_folder_without_data_points_to_download(tmp_path, capsys, name):
    assert "vlnkit download" in refusal(capsys, "check", tmp_path / name)


def test_a_split_of_ones_own_is_checked_too(own_root, capsys):
    save(own_root / "R2R/R2R_office.json", [load(own_root / "R2R/R2R_train.json")[0] | {"path": ["attic"]}])
    assert "R2R_office.json: item 0: House house000 has no viewpoint attic" in check(capsys, own_root).err

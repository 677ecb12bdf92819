"""Features and lists are known by their contents: moving them is harmless, and changing them is noticed."""

import os
import shutil

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.world.drawn import load, save
from vlnkit.files import DataRoot, FeatureStore, ObjectLists, ObjectStore
from vlnkit.files.features.fingerprints import changed_houses
from vlnkit.perception import caption_features
from vlnkit.perception.inputs import open_object_features, open_view_features
from vlnkit.utils import cache


@pytest.fixture(autouse=True)
def files_settle_at_once(monkeypatch):
    monkeypatch.setattr(cache, "CLOCK_TICK", -1)


def negate_first_viewpoint(file):
    """Change a file in place, and give it its old size and time."""
    before = file.stat()
    with h5py.File(file, "r+") as features:
        key = min(features)
        features[key][...] = -features[key][...]
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    return key.partition("_")[0]


@pytest.mark.parametrize(
    ("kind", "name"), [(FeatureStore, "views"), (ObjectStore, "objects"), (ObjectStore, "soon_objects")]
)
def test_a_file_its_store_and_its_export_are_the_same_until_one_changes(demo_root, tmp_path, kind, name):
    original = kind.open(demo_root / f"{name}.hdf5")
    copy = shutil.copy(demo_root / f"{name}.hdf5", tmp_path / "renamed.h5")
    assert kind.open(copy).path == original.path  # and so it was not converted again
    kind.convert(copy, tmp_path / "store").export(tmp_path / "export.hdf5")
    index = load(tmp_path / "store/store.json")
    del index["aliases"]  # as version 0.1 wrote it
    save(tmp_path / "store/store.json", index)
    for path in (tmp_path / "store", tmp_path / "export.hdf5"):
        assert kind.open(path).fingerprint == original.fingerprint

    house = negate_first_viewpoint(copy)
    assert changed_houses(original.fingerprint, kind.open(copy).fingerprint) == [house]


def test_rows_are_read_only_for_the_first_fingerprint(tmp_path, monkeypatch):
    first = FeatureStore.write(tmp_path, [("flat_a", np.ones((36, 2)))], {}).fingerprint
    monkeypatch.setattr(FeatureStore, "contents", lambda *_: pytest.fail("read again"))
    assert FeatureStore(tmp_path).fingerprint == first


def test_an_objects_id_and_place_count_as_contents(demo_root, tmp_path):
    store = ObjectStore.open(demo_root / "objects.hdf5")
    key, span = next(iter(store.spans.items()))
    one = store.contents(span)
    variants = [one, one._replace(ids=[f"{name}0" for name in one.ids]), one._replace(directions=one.directions + 1)]
    stores = [ObjectStore.write(tmp_path / str(n), [(key, objects)], {}) for n, objects in enumerate(variants)]
    assert len({str(store.fingerprint) for store in stores}) == 3


def test_lists_are_known_house_by_house():
    flat = ObjectLists({"flat_a": [["bed"]] * 36}).fingerprint
    both = ObjectLists({"villa_a": [["sofa"]] * 36, "flat_a": [["Beds"]] * 36}).fingerprint
    assert both["flat"] == flat["flat"]
    assert changed_houses(both, ObjectLists({"flat_a": [["sofa"]] * 36}).fingerprint) == ["flat"]


@pytest.mark.parametrize("opener", [open_view_features, open_object_features])
def test_embedded_captions_are_known_by_their_text_and_encoder(own_root, tiny_bert, tmp_path, monkeypatch, opener):
    def embedded(encoder=tiny_bert):
        return opener(DataRoot(own_root, "reverie"), "captions", str(encoder))

    first = embedded()
    assert embedded(shutil.copytree(tiny_bert, tmp_path / "moved")).path == first.path

    monkeypatch.setenv("VLNKIT_CACHE", str(tmp_path / "another machine"))
    embed = caption_features.embed_sentences
    monkeypatch.setattr(caption_features, "embed_sentences", lambda *given: embed(*given) * np.float16(1.01))
    rounded = embedded()
    assert not np.array_equal(rounded.rows, first.rows)
    rounded.export(export := tmp_path / "export.hdf5")
    assert rounded.fingerprint == first.fingerprint == type(first).open(export).fingerprint

    house = negate_first_viewpoint(export)
    assert changed_houses(first.fingerprint, type(first).open(export).fingerprint) == [house]

    file = own_root / "captions/house001.json"
    file.write_text(file.read_text().replace('"a ', '"one '))
    assert changed_houses(first.fingerprint, embedded().fingerprint) == ["house001"]

    weights = load_file(tiny_bert / "model.safetensors")
    weights["encoder.layer.0.output.dense.weight"] *= -1
    save_file(weights, tmp_path / "moved/model.safetensors", {"format": "pt"})
    assert changed_houses(first.fingerprint, embedded(tmp_path / "moved").fingerprint) == sorted(first.fingerprint)

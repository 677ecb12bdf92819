import base64
import pickle

import h5py
import numpy as np
import pytest

from tests.world.drawn import flat, load, save
from vlnkit import InputError
from vlnkit.files import FeatureStore, ObjectStore

VIEWS = np.random.default_rng(0).normal(size=(36, 6)).astype(np.float16)
OBJECTS = {"obj_ids": ["7", "12"], "directions": [[0.5, 0.1], [6.0, -0.2]], "sizes": [[320, 120], [64, 48]]}


def write_hdf5(path, datasets, attributes=(), **options):
    with h5py.File(path, "w") as file:
        for key, values in datasets.items():
            file.create_dataset(key, data=values, **options).attrs.update(attributes)
    return path


def tsv_line(viewpoint, views):
    return f"flat\t{viewpoint}\t640\t480\t60\t{base64.b64encode(views.astype('<f4').tobytes()).decode()}"


@pytest.mark.parametrize(("dtype", "compression"), [("f2", None), ("f4", "lzf"), ("f8", "gzip"), (">f4", None)])
def test_hdf5_of_any_float_type_and_compression(tmp_path, dtype, compression):
    datasets = {"flat_a": VIEWS.astype(dtype), "flat_b": (-VIEWS).astype(dtype)}
    store = FeatureStore.open(write_hdf5(tmp_path / "views.hdf5", datasets, compression=compression))
    np.testing.assert_array_equal(store.views("flat", "b"), -VIEWS)
    assert store.rows.dtype == (np.float16 if dtype == "f2" else np.float32)


@pytest.mark.parametrize(
    ("header", "newline"), [("", "\n"), ("\ufeffscanId\tviewpointId\timage_w\timage_h\tvfov\tfeatures\r\n", "\r\n")]
)
def test_tsv_with_fields_past_the_csv_modules_limit(tmp_path, header, newline):
    views = np.random.default_rng(0).normal(size=(36, 2048)).astype(np.float32)
    (tmp_path / "resnet.tsv").write_bytes((header + tsv_line("a", views) + newline * 2).encode())
    np.testing.assert_array_equal(FeatureStore.open(tmp_path / "resnet.tsv").views("flat", "a"), views)


def test_a_tsv_that_was_cut_short_names_the_line(tmp_path):
    (tmp_path / "resnet.tsv").write_text(tsv_line("a", VIEWS) + "\n" + tsv_line("b", VIEWS)[:-50])
    with pytest.raises(InputError, match=r"resnet.tsv, line 2"):
        FeatureStore.open(tmp_path / "resnet.tsv")


def test_a_file_is_converted_once_and_shared_between_processes(tmp_path):
    file = write_hdf5(tmp_path / "views.hdf5", {"flat_a": np.ones((36, 1000))})
    store = FeatureStore.open(file)
    written = (store.path / "rows.bin").stat().st_mtime_ns
    assert (FeatureStore.open(file).path / "rows.bin").stat().st_mtime_ns == written
    assert list(tmp_path.iterdir()) == [file]
    assert isinstance(store.rows.base, np.memmap)
    assert len(pickle.dumps(store)) < 1000
    assert pickle.loads(pickle.dumps(store)).views("flat", "a").sum() == 36_000


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (VIEWS[:12], r"flat_b has shape \(12, 6\)"),
        (VIEWS[:, :4], "flat_b has 4 columns, but others have 6"),
        (VIEWS * np.nan, "flat_b holds NaN"),
        (np.array([b"a note"]), "flat_b is not a table of numbers"),
    ],
)
def test_a_faulty_viewpoint_is_named_and_no_store_is_left(tmp_path, second, message):
    file = write_hdf5(tmp_path / "views.hdf5", {"flat_a": VIEWS, "flat_b": second})
    with pytest.raises(InputError, match=f"views.hdf5: {message}"):
        FeatureStore.convert(file, tmp_path / "store")
    assert list(tmp_path.iterdir()) == [file]


def test_a_download_that_was_cut_short_is_explained(tmp_path):
    file = write_hdf5(tmp_path / "views.hdf5", {"flat_a": VIEWS})
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a readable HDF5 file"):
        FeatureStore.open(file)


def test_a_store_is_checked_when_opened(tmp_path):
    FeatureStore.write(tmp_path, [("flat_a", VIEWS)], {})
    with pytest.raises(InputError, match="holds view features, but object features are needed"):
        ObjectStore.open(tmp_path)
    (tmp_path / "rows.bin").write_bytes(b"1234")
    with pytest.raises(InputError, match="is incomplete"):
        FeatureStore.open(tmp_path)
    save(tmp_path / "store.json", load(tmp_path / "store.json") | {"format_version": 2})
    with pytest.raises(InputError, match="format version 2"):
        FeatureStore.open(tmp_path)


def test_only_viewpoints_that_can_be_reached_need_features(tmp_path):
    store = FeatureStore.write(tmp_path, [("flat_a", VIEWS), ("flat_b", VIEWS)], {})
    store.require(flat(edges=("ab",)))
    with pytest.raises(InputError, match="no features for house flat at c, e, f"):
        store.require(flat())


@pytest.mark.parametrize("ids", [["7", "12"], [7, 12], np.array([b"7", b"12"]), [7.0, 12.0]])
def test_reverie_objects_with_ids_of_any_type(tmp_path, ids):
    store = ObjectStore.open(write_hdf5(tmp_path / "objects.hdf5", {"flat_a": VIEWS[:2]}, OBJECTS | {"obj_ids": ids}))
    objects = store.objects("flat", "a")
    assert (objects.ids, objects.directions.tolist()) == (["7", "12"], OBJECTS["directions"])
    assert objects.sizes.tolist() == [[120 / 480, 320 / 640], [0.1, 0.1]]
    np.testing.assert_array_equal(objects.features, VIEWS[:2])
    assert store.objects("flat", "a", most=1).ids == ["7"]
    assert store.objects("flat", "b").features.shape == (0, 6)


def test_soon_objects_have_corners_in_an_image_of_600(tmp_path):
    attributes = {"obj_ids": [0], "directions": [[0, 0]], "bboxes": [[100, 200, 160, 500]]}
    store = ObjectStore.open(write_hdf5(tmp_path / "objects.hdf5", {"flat_a": VIEWS[:1]}, attributes))
    assert store.objects("flat", "a").sizes.tolist() == [[0.5, 0.1]]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (OBJECTS | {"obj_ids": ["7"]}, r"has features of shape \(2, 6\) but 'obj_ids' of shape \(1,\)"),
        (OBJECTS | {"directions": [[0, 0], [np.nan, 0]]}, "needs finite numbers in 'directions'"),
        ({}, "has no 'obj_ids' attribute"),
    ],
)
def test_faulty_objects_are_reported_with_their_viewpoint(tmp_path, attributes, message):
    with pytest.raises(InputError, match=f"objects.hdf5: flat_a {message}"):
        ObjectStore.open(write_hdf5(tmp_path / "objects.hdf5", {"flat_a": VIEWS[:2]}, attributes))


def test_object_features_for_other_houses_are_refused(tmp_path):
    store = ObjectStore.open(write_hdf5(tmp_path / "objects.hdf5", {"villa_a": VIEWS[:2]}, OBJECTS))
    with pytest.raises(InputError, match="no object anywhere in house flat"):
        store.require(flat())

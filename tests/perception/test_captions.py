import math

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from tests.world.drawn import load, save
from vlnkit import InputError, REVERIEDataModule, SOONDataModule
from vlnkit.files.boxes import Boxes
from vlnkit.files.captions import read_captions
from vlnkit.perception.caption_features import write_object_features, write_view_features
from vlnkit.perception.caption_objects import caption_nouns, caption_object_lists

DETECTIONS = [
    {"obj_class": "sofa", "coordinates": "270 190 370 290", "confidence": "0.71", "caption": "a sofa"},
    {"obj_class": "bed", "coordinates": "270 190 320 290", "confidence": "0.9", "caption": "a bed"},
    {"obj_class": "lamp", "coordinates": "0 0 50 50", "confidence": "0.9", "caption": "a lamp"},
]
PANORAMA = {str(view): {"global_cap": "a kitchen", "dense_cap": []} for view in reversed(range(36))}
PANORAMA["15"] = {"global_cap": "a lounge with a piano and a sofa", "dense_cap": DETECTIONS}


@pytest.fixture
def captions(tmp_path):
    return save(tmp_path / "captions/flat.json", {"a": PANORAMA}).parent


@pytest.fixture
def embed(tiny_bert, monkeypatch):
    monkeypatch.setattr("vlnkit.utils.precision.fastest_dtype", lambda device: torch.float32)
    model, tokenizer = AutoModel.from_pretrained(tiny_bert), AutoTokenizer.from_pretrained(tiny_bert)

    def embed(text):
        mean = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(dim=0).detach().numpy()
        return mean / np.sqrt(np.mean(mean**2))

    return embed


@pytest.mark.parametrize(
    ("caption", "nouns"),
    [
        ("a living room with a couch a chair and a bed", ("couch", "chair", "bed")),
        ("two blue chairs sitting next to a fire place", ("chair", "fireplace")),
        ("a painting hanging on a white wall in a hallway", ("painting",)),
        ("", ()),
    ],
)
def test_nouns_name_objects_and_not_places(caption, nouns):
    assert caption_nouns(caption) == nouns


def test_lists_hold_the_detections_and_optionally_the_nouns(captions):
    assert caption_object_lists(captions).names("flat", "a", 15) == ["sofa", "bed", "lamp", "lounge", "piano"]
    assert caption_object_lists(captions, nouns=False).names("flat", "a", 15) == ["sofa", "bed", "lamp"]


def test_each_view_gets_its_captions_embedding(captions, tmp_path, tiny_bert, embed):
    store = write_view_features(captions, tmp_path / "store", str(tiny_bert))
    expected = [embed(PANORAMA[str(view)]["global_cap"]) for view in range(36)]
    np.testing.assert_allclose(store.views("flat", "a"), expected, atol=3e-3)
    assert store.source == {"input": "captions", "encoder": str(tiny_bert)}


def test_object_features_come_from_geometry_and_detections_and_never_from_names(captions, tmp_path, tiny_bert, embed):
    def objects(name):
        boxes = {
            "7": {"name": name, "visible_pos": [14, 15], "bbox2d": [[600, 200, 40, 80], [270, 190, 100, 100]]},
            "8": {"name": name, "visible_pos": [0], "bbox2d": [[0, 0, 64, 96]]},
            "9": {"name": name, "visible_pos": [], "bbox2d": []},
        }
        file = save(tmp_path / "BBoxes.json", {"flat_a": boxes})
        return write_object_features(captions, Boxes(file), tmp_path / name, str(tiny_bert)).objects("flat", "a")

    found = objects("sofa")
    assert found.ids == ["7", "8"]
    assert found.directions[0] == pytest.approx([math.pi / 2, 0])  # its largest box is in the middle of view 15
    assert found.sizes[1] == pytest.approx([0.2, 0.1])
    weighted = (1.0 * embed("sofa: a sofa") + 0.5 * embed("bed: a bed")) / 1.5  # by intersection over union
    np.testing.assert_allclose(found.features[:, :16], [weighted, np.zeros(16)], atol=3e-3)
    np.testing.assert_array_equal(objects("toilet").features, found.features)


def test_a_datamodule_makes_its_inputs_from_captions_once(demo_root, tiny_bert, capsys):
    def scenes():
        inputs = dict.fromkeys(["view_features", "object_features", "object_lists"], "captions")
        return REVERIEDataModule(demo_root, caption_encoder=str(tiny_bert), **inputs).scenes

    first = scenes()
    capsys.readouterr()
    second = scenes()
    assert "Embedding" not in capsys.readouterr().err
    assert (second.view_store.path, second.object_store.path) == (first.view_store.path, first.object_store.path)
    assert (second.feature_size, second.object_feature_size) == (16, 16 + 8)
    viewpoint, views = load(demo_root / "captions/house000.json").popitem()
    assert len(second.object_lists.table("house000", viewpoint)) == len(views)
    with pytest.raises(InputError, match="from captions only for REVERIE"):
        SOONDataModule(demo_root, "views.hdf5", object_features="captions").build_scenes()


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"0": PANORAMA["0"]}, "viewpoint a needs a caption for each of the views 0 to 35"),
        (PANORAMA | {"0": {"global_cap": "", "dense_cap": [DETECTIONS[0] | {"coordinates": "1 2"}]}}, "coordinates"),
    ],
)
def test_faulty_captions_are_explained(tmp_path, views, message):
    with pytest.raises(InputError, match=f"flat.json.*{message}"):
        read_captions(save(tmp_path / "flat.json", {"a": views}))


def test_an_encoder_that_cannot_be_loaded_is_named(captions, tmp_path):
    with pytest.raises(InputError, match=r"Cannot load .*captions"):
        write_view_features(captions, tmp_path / "store", str(captions))

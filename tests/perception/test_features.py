import math
from dataclasses import replace

import h5py
import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image

from tests.perception.painted import SIZE, on_pictures, vlnkit
from tests.world.drawn import load, save
from vlnkit import InputError, SOONDataModule
from vlnkit.files import FeatureStore, ObjectStore
from vlnkit.files.boxes import ViewBox
from vlnkit.perception import presets, skybox_views
from vlnkit.perception.backbones import load_backbone
from vlnkit.perception.detectors import Detection
from vlnkit.perception.image_features import crop, distinct_boxes
from vlnkit.perception.presets import BackboneChoice
from vlnkit.world import House

CPU = torch.device("cpu")


def views_of(root, room):
    return skybox_views(root / "scans", House.from_file(root / "connectivity/home_connectivity.json"), room, SIZE)


def pictures(views):
    return [Image.fromarray(view.movedim(0, -1).numpy()) for view in views]


def with_timm(folder, images):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    batch = torch.stack([transform(image) for image in images])
    logits = model(batch)
    model.reset_classifier(0)
    return model(batch), logits


def with_transformers(kind, folder, images, **options):
    inputs = hf.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
    return kind.from_pretrained(folder, **options)(**inputs)


@pytest.mark.parametrize(
    ("preset", "model", "expected"),
    [
        (
            "clip",
            "clip",
            lambda *given: with_transformers(hf.CLIPVisionModelWithProjection, *given, projection_dim=8).image_embeds,
        ),
        ("clip-pooled", "clip", lambda *given: with_transformers(hf.CLIPVisionModel, *given).pooler_output),
        ("resnet-152", "resnet", lambda *given: with_timm(*given)[0]),
        ("vit", "vit", lambda *given: torch.cat(with_timm(*given), dim=1)),
    ],
)
def test_presets_give_what_their_libraries_give(home, tiny_model, monkeypatch, capsys, preset, model, expected):
    choice = replace(presets.BACKBONES[preset], name=tiny_model(model))
    monkeypatch.setitem(presets.BACKBONES, preset, choice)
    on_pictures("features", home, "--backbone", preset, "--batch-size", 25, "--out", home / "views")
    assert f"{choice.output} output of {model}" in capsys.readouterr().out
    with torch.no_grad():
        wanted = expected(choice.name, pictures(views_of(home, "kitchen")))
    store = FeatureStore(home / "views")
    # Pillow and torchvision may round a resized pixel differently.
    np.testing.assert_allclose(store.views("home", "kitchen"), wanted, atol=0.01 * wanted.abs().max())
    assert store.source.keys() == {"input", "backbone", "weights", "output", "preprocessing", "view_size"}
    assert str(home.parent) not in str(store.source)


def test_timm_presets_name_weights_that_timm_knows():
    for preset in ("resnet-152", "vit"):
        assert timm.get_pretrained_cfg(presets.BACKBONES[preset].name).num_classes == 1000


@pytest.mark.parametrize("model", ["classifier", "encoder"])
def test_a_missing_pooler_is_never_made_up(home, tiny_model, model):
    views = views_of(home, "hall")[:3]
    features = load_backbone(BackboneChoice(tiny_model(model)), CPU).embed(views)
    class_token = with_transformers(hf.ViTModel, tiny_model(model), pictures(views)).last_hidden_state[:, 0]
    np.testing.assert_allclose(features, class_token.detach(), atol=1e-5)


def test_half_precision_changes_features_only_a_little(home, tiny_model, monkeypatch):
    monkeypatch.setattr("vlnkit.utils.precision.fastest_dtype", lambda device: torch.bfloat16)
    backbone, views = load_backbone(BackboneChoice(tiny_model("clip")), CPU), views_of(home, "hall")[:3]
    assert 0 < np.abs(backbone.embed(views, half=True) - backbone.embed(views)).max() < 0.1


def test_a_classifier_can_add_its_logits(home, tiny_model):
    views, folder = views_of(home, "hall")[:3], tiny_model("classifier")
    features = load_backbone(BackboneChoice(folder, "logits"), CPU).embed(views)
    logits = with_transformers(hf.ViTForImageClassification, folder, pictures(views)).logits
    np.testing.assert_allclose(features[:, 64:], logits.detach(), atol=1e-5)


@pytest.mark.parametrize(("model", "output"), [("clip", "logits"), ("encoder", "projected"), ("resnet", "projected")])
def test_an_output_that_a_model_lacks_is_refused(tiny_model, model, output):
    with pytest.raises(InputError, match=f"has no {output} output"):
        load_backbone(BackboneChoice(tiny_model(model), output), CPU)


def test_other_weights_under_one_name_are_another_source(tiny_model, tmp_path):
    original = load_backbone(BackboneChoice(tiny_model("classifier")), CPU)
    sources = []
    for change in (0, 1):
        original.model.classifier.bias.data += change
        for part in (original.model, original.processor):
            part.save_pretrained(tmp_path / f"{change}/classifier")
        sources.append(load_backbone(BackboneChoice(str(tmp_path / f"{change}/classifier")), CPU).source)
    assert sources[0] == original.source != sources[1]


def test_views_are_exported_in_duets_layout_with_their_source(home, tiny_model):
    on_pictures("features", home, "--backbone", tiny_model("vit"), "--output", "logits", "--out", home / "views.hdf5")
    store = FeatureStore(home / "views")
    with h5py.File(home / "views.hdf5") as file:
        assert {key: rows.shape for key, rows in file.items()} == dict.fromkeys(store.spans, (36, 24 + 1000))
        np.testing.assert_array_equal(file["home_bath"], store.views("home", "bath"))
    assert FeatureStore.open(home / "views.hdf5").source == store.source | {"file": str(home / "views.hdf5")}


def test_reverie_objects_are_the_mean_of_their_three_largest_boxes(home, tiny_model):
    rectangles = [[0, 0, 10, 10], [600, 200, 40, 80], [220, 140, 200, 200], [0, 100, 100, 100]]
    lamp = {"name": "lamp", "visible_pos": [2, 14, 15, 16], "bbox2d": rectangles}
    sliver = {"name": "rod", "visible_pos": [0], "bbox2d": [[639, 0, 0, 480]]}
    save(home / "REVERIE/BBoxes.json", {"home_hall": {"7": lamp, "8": {"visible_pos": []}, "9": sliver}})
    on_pictures("features", home, "--backbone", tiny_model("clip"), "--objects", "--out", home / "objects")
    store = ObjectStore(home / "objects")
    found, views = store.objects("home", "hall"), views_of(home, "hall")
    assert (list(store.spans), found.ids) == (["home_hall"], ["7", "9"])
    assert found.directions[0] == pytest.approx([math.pi / 2, 0])
    cut = pictures([views[15, :, 14:34, 22:42], views[16, :, 10:20, :10], views[14, :, 20:28, 60:]])
    stretched = [picture.resize((256, 256), Image.Resampling.BILINEAR) for picture in cut]
    expected = with_transformers(hf.CLIPVisionModel, tiny_model("clip"), stretched).pooler_output.mean(dim=0)
    np.testing.assert_allclose(found.features[0], expected.detach(), atol=0.01)

    vlnkit("features", home / "objects", "--out", home / "objects.h5")
    with h5py.File(home / "objects.h5") as file:
        attributes = file["home_hall"].attrs
        assert list(attributes["obj_ids"]) == ["7", "9"]
        np.testing.assert_allclose(attributes["sizes"], [[200, 200], [0, 480]])
        np.testing.assert_allclose(attributes["bboxes"][0], [0, 0, 187.5, 250])
    np.testing.assert_equal(ObjectStore.open(home / "objects.h5").objects("home", "hall"), found)


def test_a_box_that_overhangs_its_view_is_clipped():
    views = torch.zeros(1, 3, 48, 64, dtype=torch.uint8)
    views[..., :5, :5] = 200
    assert crop(views, ViewBox(0, -50, -50, 100, 100)).unique().tolist() == [200]


def test_an_object_that_two_views_show_is_kept_once():
    ahead = (0.45, 0.4, 0.1, 0.2)
    from_next_view = (0.075, 0.4, 0.1, 0.2)  # 30 degrees off centre is 240 pixels
    views = [[] for _ in range(36)]
    views[23] = [Detection("chair", 0.6, ahead), Detection("cushion", 0.5, ahead)]
    views[12] = [Detection("chair", 0.9, from_next_view), Detection("chair", 0.7, ahead)]
    headings = [(box.view, round(math.degrees(box.direction[0]))) for box in distinct_boxes(views)]
    assert headings == [(12, 330), (12, 0), (23, 330)]


def test_soon_objects_come_from_a_detector(home, tiny_model):
    models = ["--backbone", tiny_model("resnet"), "--detector", tiny_model("detr")]
    on_pictures("features", home, *models, "--out", home / "objects")
    store = ObjectStore(home / "objects")
    found = store.objects("home", "hall")
    assert store.source["detector"] == "detr"
    assert 1 < len(found.ids) <= 100
    assert found.features.shape == (len(set(found.ids)), 32)
    assert np.ptp(found.directions[:, 0]) > math.pi and (found.sizes <= 1).all()


def test_duets_soon_labels_do_not_apply_to_detected_objects(own_root):
    items = load(own_root / "SOON/train.json")
    for box in items[0]["bboxes"]:
        box["pseudo_label"] = {"idx": 3}
    save(own_root / "SOON/train.json", items)

    def labels():
        data = SOONDataModule(own_root, "views.hdf5", object_features="soon_objects.hdf5")
        return set(data.items("train")[0].target.rows.values())

    assert labels() == {3}
    with h5py.File(own_root / "soon_objects.hdf5", "a") as file:
        file.attrs["vlnkit_source"] = '{"detector": "detr"}'
    assert labels() == set()

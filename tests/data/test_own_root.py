import re
from pathlib import Path

import pytest

from vlnkit import R2RDataModule, REVERIEDataModule, SOONDataModule


def test_the_house_in_the_docs_loads(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"### Your own house.*?```python\n(.*?)```", page, re.DOTALL)[1], {})

    data = R2RDataModule("my-house", "views.hdf5", object_lists="lists.json")
    data.setup("predict")
    [batch] = data.predict_dataloader()
    assert batch.episodes[0].instruction.text == "Go to the pantry."
    assert batch.houses[0].shortest_path("pantry", "bath") == ("pantry", "kitchen", "hall", "bedroom", "bath")
    assert batch.scenes.object_lists.names("home", "hall", 0) == ["lamp"]
    for module in (REVERIEDataModule, SOONDataModule):
        objects = module("my-house", "views.hdf5", object_features="objects.hdf5").scenes.objects("home", "pantry")
        assert (objects.ids, objects.features.shape) == (["7"], (1, 768))
        assert objects.sizes[0] == pytest.approx([0.2, 0.1])

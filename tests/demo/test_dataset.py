import math
from itertools import pairwise

import h5py
import numpy as np
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from vlnkit import InputError, demo
from vlnkit.files import DataRoot

SMALL = {"train_houses": 1, "unseen_houses": 1, "grid": (2, 2)}


def test_the_seed_decides_the_data(tmp_path):
    def generated(name, seed):
        root = demo.write_dataset(tmp_path / name, seed=seed, **SMALL)
        with h5py.File(root / "views.hdf5") as file:
            return DataRoot(root).items("train"), np.array(list(file.values())).tobytes()

    assert generated("first", 1) == generated("second", 1) != generated("third", 2)


def test_a_folder_in_use_is_refused(own_root):
    with pytest.raises(InputError, match="already exists"):
        demo.write_dataset(own_root, **SMALL)


def test_unseen_houses_and_seen_paths_are_held_out_from_training(demo_root):
    splits = {split: DataRoot(demo_root).items(split) for split in ("train", "val_seen", "val_unseen", "test")}
    houses = {split: {item.scan for item in items} for split, items in splits.items()}
    assert houses["train"] == houses["val_seen"]
    assert len(houses["train"] | houses["val_unseen"] | houses["test"]) == 3 + 2 + 2
    assert not {item.path for item in splits["train"]} & {item.path for item in splits["val_seen"]}


def test_left_and_right_agree_with_the_floor_plan(demo_root):
    root, checked = DataRoot(demo_root), set()
    for item in root.items("train"):
        house = root.houses[item.scan]
        legs = np.diff(house.positions[house.rows(item.path, item.id), :2], axis=0)
        for (before, after), clause in zip(pairwise(legs), item.references[0].split(". ")[1:], strict=True):
            anticlockwise = (before[0] * after[1] - before[1] * after[0]) / math.hypot(*before) / math.hypot(*after)
            if abs(anticlockwise) > 0.9:
                checked.add(side := "left" if anticlockwise > 0 else "right")
                assert clause.startswith(f"Turn {side}")
    assert checked == {"left", "right"}


def test_the_tokenizer_is_like_berts_and_knows_every_word(demo_root):
    tokenizer = AutoTokenizer.from_pretrained(demo_root / "tokenizer")
    items = [item for task in ("r2r", "reverie", "soon") for item in DataRoot(demo_root, task).items("train")]
    for ids in tokenizer([text for item in items for text in item.references]).input_ids:
        assert tokenizer.convert_ids_to_tokens([0, ids[0], ids[-1]]) == ["[PAD]", "[CLS]", "[SEP]"]
        assert tokenizer.unk_token_id not in ids


def test_the_tiny_llama_loads_and_can_write_any_text(tiny_llama):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_llama), AutoTokenizer.from_pretrained(tiny_llama)
    assert tokenizer.decode(tokenizer("Pass the décor.").input_ids) == "<s>Pass the décor."
    assert (model.config.vocab_size, model.config.eos_token_id) == (len(tokenizer), tokenizer.eos_token_id)

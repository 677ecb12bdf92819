import os
import shutil
from pathlib import Path

import pytest
import torch

from vlnkit import demo
from vlnkit.files import DataRoot

torch.set_num_threads(1)  # results then do not depend on the number of cores


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Keep the tests away from the user's cache. Session-wide, so that each file is converted once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLNKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def unseeded_environment():
    """Stop one test's ``seed_everything`` from deciding the next one's data order."""
    yield
    os.environ.pop("PL_GLOBAL_SEED", None)


@pytest.fixture(scope="session")
def demo_root(tmp_path_factory) -> Path:
    """A small generated data root for every task. Treat it as read-only; ``own_root`` is a copy to change.

    ``views.hdf5`` and ``objects.hdf5`` have 16 features and ``soon_objects.hdf5`` 24, each followed by 4 logits.
    There are also ``object_lists.json``, ``captions/`` and ``tokenizer/``. Houses have 6 rooms and 12 viewpoints.
    Train has 12 items in 3 houses, val_seen 6, and val_unseen and test 4 in 2 houses each. An R2R or REVERIE item
    has 3 instructions and a path of 3 to 5 viewpoints; a SOON item has 1 instruction and 2 paths.
    """
    sizes = {"train_houses": 3, "unseen_houses": 2, "train_paths": 4, "eval_paths": 2, "grid": (3, 2)}
    return demo.write_dataset(tmp_path_factory.mktemp("root"), feature_size=16, soon_feature_size=24, logits=4, **sizes)


@pytest.fixture
def own_root(demo_root, tmp_path) -> Path:
    """A copy of ``demo_root`` for one test to change."""
    return shutil.copytree(demo_root, tmp_path / "root")


@pytest.fixture(scope="session")
def tiny_llama(demo_root, tmp_path_factory) -> Path:
    """The folder of a random 2-layer Llama of width 64, whose tokenizer knows ``demo_root``'s words."""
    items = DataRoot(demo_root, "r2r").items("train") + DataRoot(demo_root, "reverie").items("train")
    return demo.write_tiny_llama(tmp_path_factory.mktemp("llama"), [text for item in items for text in item.references])


@pytest.fixture(scope="session")
def tiny_bert(demo_root, tmp_path_factory) -> Path:
    """The folder of a random 1-layer BERT of width 16 with ``demo_root``'s tokenizer: a text or caption encoder."""
    from transformers import AutoTokenizer, BertConfig, BertModel

    folder = tmp_path_factory.mktemp("bert")
    tokenizer = AutoTokenizer.from_pretrained(demo_root / "tokenizer")
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        BertModel(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder)
    return folder


def _folder_named_by(variable: str) -> Path:
    if not os.environ.get(variable):
        pytest.skip(f"needs Matterport-derived files: set {variable}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_root() -> Path:
    """The real houses, annotations, captions and third-party predictions."""
    return _folder_named_by("VLNKIT_DATA")


@pytest.fixture(scope="session")
def reference() -> Path:
    """Recorded outputs of the simulator, the official evaluators, DUET and pycocoevalcap."""
    return _folder_named_by("VLNKIT_REFERENCE")

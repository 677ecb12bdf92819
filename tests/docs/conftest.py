"""The folder in which a page's snippets run.

It holds a generated data root (``DIR``, ``data``, and ``datasets`` with DUET's feature files), a small DUET checkpoint
(``best_val_unseen``), ``runs/<recipe>/`` for the caption recipes, R2R trajectories (``walks.json``, ``other.json``)
and REVERIE instructions (``spoken.json``). Small random models lie under the Hub names that are the defaults.
"""

import shutil
import socket
from contextlib import chdir, contextmanager

import pytest
import torch
from lightning import Trainer
from transformers import AutoTokenizer, BertConfig, BertModel

from tests.cli.running import vlnkit
from tests.docs.duet_file import write_duet_checkpoint
from vlnkit import demo
from vlnkit.agent.text import BERT
from vlnkit.files.root import DUET_VIEWS
from vlnkit.perception.sentences import DEFAULT_ENCODER

STAGES = [f"--model.{stage}_steps=1" for stage in ("generator", "discriminator", "adversarial")]


@contextmanager
def offline_and_brief(steps):
    """Refuse every connection, and end all training by a step. Models this raw get credit for any walk."""
    fit = Trainer.fit

    def brief_fit(trainer, *args, **kwargs):
        trainer.fit_loop.epoch_loop.max_steps = steps
        fit(trainer, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "fit", brief_fit)
        patch.setattr("vlnkit.tasks.measures.SUCCESS_RADIUS", 100.0)  # or no instruction passes a follower's filter
        patch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"A snippet asked for {address}."))
        yield


def write_inputs(folder):
    sizes = {"train_houses": 2, "unseen_houses": 1, "train_paths": 4, "eval_paths": 3, "grid": (3, 2)}
    root = demo.write_dataset(folder / "DIR", feature_size=768, **sizes)
    (folder / "data").symlink_to(root)
    (folder / "datasets").symlink_to(root)
    for task, name, file in (
        ("R2R", DUET_VIEWS, "views.hdf5"),
        ("REVERIE", "obj.avg.top3.min80_vit_base_patch16_224_imagenet.hdf5", "objects.hdf5"),
    ):
        (root / task / "features").mkdir()
        (root / task / "features" / name).symlink_to(root / file)
    tokenizer = AutoTokenizer.from_pretrained(root / "tokenizer")
    for name in (BERT, DEFAULT_ENCODER):
        tokenizer.save_pretrained(folder / name)
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(tokenizer), hidden_size=384, num_hidden_layers=1, intermediate_size=16)
    BertModel(config).save_pretrained(folder / DEFAULT_ENCODER)
    write_duet_checkpoint(folder / "best_val_unseen", len(tokenizer))


@pytest.fixture(scope="package")
def prepared(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("manual"))
    with chdir(folder), offline_and_brief(steps=3):
        for task in ("r2r", "reverie"):
            vlnkit("fit", f"--config={task}-captions", "--data.root=DIR", "--data.batch_size=2")
            vlnkit("fit", f"--config={task}-speaker-captions", "--data.root=DIR", "--data.batch_size=2", *STAGES)
        for recipe, out in (("r2r-captions", "walks.json"), ("reverie-speaker-captions", "spoken.json")):
            vlnkit("predict", f"--ckpt_path=runs/{recipe}/best.ckpt", "--split=val_unseen", "--out", out)
        shutil.copy("walks.json", "other.json")
    return folder


@pytest.fixture
def page_folder(prepared, tmp_path):
    """Work in a copy of that folder. A resumed run has one more step to take."""
    with chdir(shutil.copytree(prepared, tmp_path / "page", symlinks=True)), offline_and_brief(steps=4):
        yield

"""What went wrong for users of similar tools, where no test of one part already holds the right outcome."""

import json
import math
from itertools import pairwise

import h5py
import numpy as np
import pytest
import torch
import yaml
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint

from tests.agent.small import small_agent, small_data
from tests.cli.running import vlnkit
from tests.cli.test_trainer import shrunk
from tests.speaker.runs import make_trainer
from tests.world.drawn import connectivity, flat, load, save
from vlnkit import InstructionGAN, R2RDataModule
from vlnkit.data import Scenes
from vlnkit.files import FeatureStore
from vlnkit.files.predictions import write_trajectories
from vlnkit.speaker.prompts import describe_path
from vlnkit.world import Item


def small_gan(base, steps, **settings):
    torch.manual_seed(0)
    stages = dict(zip(("generator_steps", "discriminator_steps", "adversarial_steps"), steps, strict=True))
    sizes = {"feature_size": 16, "lora_rank": 4, "max_tokens": 6, "quantization": None, "base_dtype": "float32"}
    return InstructionGAN(generator=base, discriminator=base, **stages | sizes | settings)


def test_a_jump_across_the_map_is_exported_hop_by_hop_and_counted(demo_root, tmp_path, capsys):
    """cshizhe/VLN-DUET#36: the leaderboard found a move along no edge."""
    places = {"e": (-3, 0, 0), "a": (0, 0, 0), "b": (0, 4, 0), "c": (0, 8, 0)}
    graph = connectivity(places, ["ea", "ab", "bc"])
    save(tmp_path / "connectivity/flat_connectivity.json", graph)
    item = {"path_id": 1, "scan": "flat", "path": ["a", "e"], "heading": 0, "instructions": ["Go left."]}
    save(tmp_path / "R2R/R2R_val_unseen.json", [item])
    FeatureStore.write(tmp_path / "views", ((f"flat_{name}", np.ones((36, 16))) for name in places), {})
    batch = R2RDataModule(tmp_path, "views").batch("val_unseen")

    rollout = small_agent(demo_root).rollout(batch, moves=[["b", "c", "e"]])
    write_trajectories(tmp_path / "walks.json", rollout.trajectories, batch.episodes, batch.scenes.houses)
    walk = [pose[0] for pose in load(tmp_path / "walks.json")[0]["trajectory"]]
    assert walk == list("abcbae")
    rows = list(places)
    assert all(graph[rows.index(here)]["unobstructed"][rows.index(there)] for here, there in pairwise(walk))
    vlnkit("score", tmp_path / "walks.json", "--root", tmp_path, "--json")
    assert json.loads(capsys.readouterr().out)["tl"] == 4 * 4 + 3


def test_the_logits_after_the_features_change_nothing(demo_root, tmp_path):
    """CrystalSixone/VLN-GOAT#20: nobody could tell what the last 1000 columns were."""
    with h5py.File(demo_root / "views.hdf5") as file:
        views = {key: rows[:, :16] for key, rows in file.items()}
    logits = []
    for extra in (0, 1000):
        padded = ((key, np.pad(rows, ((0, 0), (0, extra)), constant_values=9)) for key, rows in views.items())
        data = R2RDataModule(demo_root, FeatureStore.write(tmp_path / str(extra), padded, {}).path, feature_size=16)
        logits.append(small_agent(demo_root).rollout(data.batch("val_unseen")[:2]).scores.logits)
    assert torch.equal(*logits)


@pytest.mark.parametrize(("facing", "to", "turn"), [(330, "n", 30), (30, "n", -30), (0, "w", -90), (330, "e", 120)])
def test_left_and_right_in_a_prompt_hold_across_north(tmp_path, facing, to, turn):
    """peteanderson80/Matterport3DSimulator#144: headings did not line up."""
    house = flat({"o": (0, 0, 0), "n": (0, 2, 0), "e": (2, 0, 0), "w": (-2, 0, 0)}, ["on", "oe", "ow"])
    store = FeatureStore.write(tmp_path / "views", ((f"flat_{at}", np.ones((36, 1))) for at in house.viewpoints), {})
    item = Item("r2r", "1", "flat", ("o", to), math.radians(facing))
    sin, cos = describe_path(item, Scenes({"flat": house}, store, 1), turns=True).cues[0][:2]
    assert math.degrees(math.atan2(sin, cos)) == pytest.approx(turn, abs=1e-4)


def test_one_seed_gives_the_same_metrics_and_is_saved_with_the_options(demo_root, tmp_path):
    """airsplay/R2R-EnvDrop#14: a run could not be repeated."""
    config = shrunk("r2r-wpcl", demo_root, tmp_path, seed_everything=7, trainer={"max_steps": 2})
    logs = []
    for name in ("one", "two"):
        vlnkit("fit", "--config", config, "--trainer.default_root_dir", tmp_path / name)
        logs.append((tmp_path / name / "logs/version_0/metrics.csv").read_text())
    assert logs[0] == logs[1] and "val_unseen/spl" in logs[0]
    assert yaml.safe_load((tmp_path / "two/logs/version_0/config.yaml").read_text())["seed_everything"] == 7


class Watch(Callback):
    """Notes, as each step starts its backward pass, which networks' LoRA dropout is on; and after it, what changed."""

    def __init__(self):
        self.dropping, self.generator_updates = [], 0

    def on_train_batch_start(self, trainer, gan, *args):
        self.before = [weight.clone() for weight in gan.generator.parameters() if weight.requires_grad]

    def on_before_backward(self, trainer, gan, loss):
        self.dropping.append({part.training for name, part in gan.named_modules() if "lora_dropout." in name})

    def on_train_batch_end(self, trainer, gan, *args):
        after = [weight for weight in gan.generator.parameters() if weight.requires_grad]
        self.generator_updates += not all(map(torch.equal, self.before, after))


def test_the_gan_counts_one_step_for_each_update_and_trains_in_train_mode(demo_root, tiny_llama, tmp_path):
    """pytorch-lightning#17958: two optimisers halved a run. #20105: a pretrained model trained in eval mode."""
    watch, saver = Watch(), ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=5, save_top_k=-1)
    validation = {"val_check_interval": 4, "check_val_every_n_epoch": None, "limit_val_batches": 1}
    trainer = make_trainer(max_steps=10, callbacks=[watch, saver], enable_checkpointing=True, **validation)
    trainer.fit(small_gan(tiny_llama, (5, 2, 20), lora_dropout=0.1), small_data(demo_root, batch_size=2))
    assert watch.generator_updates == 5 + 3
    assert {path.name for path in tmp_path.glob("*.ckpt")} == {"step=5.ckpt", "step=10.ckpt"}
    assert len(watch.dropping) >= 10 and all(modes == {True} for modes in watch.dropping)

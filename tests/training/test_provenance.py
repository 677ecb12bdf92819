import numpy as np
import pytest

from tests.agent.small import quiet_trainer, small_agent, small_data
from vlnkit import InputError, WPCLAgent
from vlnkit.files import FeatureStore


def data_from(root, folder, backbone, width=16):
    """Generated features that differ with the backbone, as a store that says it made them."""
    plain = small_data(root).scenes.view_store
    views = ((key, np.resize(plain.rows[span], (36, width)) + len(backbone)) for key, span in plain.spans.items())
    FeatureStore.write(folder / backbone, views, {"backbone": backbone})
    return small_data(root, view_features=folder / backbone, feature_size=width)


@pytest.fixture(scope="module")
def checkpoint(demo_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    trainer = quiet_trainer(folder, max_steps=1, limit_val_batches=0)
    trainer.fit(small_agent(demo_root), data_from(demo_root, folder, "clip"))
    trainer.save_checkpoint(folder / "clip.ckpt")
    return folder / "clip.ckpt"


def test_other_features_of_the_same_width_are_refused_by_every_route(demo_root, tmp_path, checkpoint):
    other, started = data_from(demo_root, tmp_path, "vit"), small_agent(demo_root)
    started.load_weights(checkpoint)
    for agent, resume in (
        (WPCLAgent.load_from_checkpoint(checkpoint), None),
        (started, None),
        (small_agent(demo_root), checkpoint),
    ):
        for run in (quiet_trainer(tmp_path).validate, quiet_trainer(tmp_path, max_steps=2).fit):
            with pytest.raises(InputError, match="trained on other view features: they differ in house000"):
                run(agent, other, ckpt_path=resume)


@pytest.mark.parametrize("width", [16, 10])
def test_fine_tuning_on_new_features_renews_only_a_misfit_input_layer(demo_root, tmp_path, checkpoint, width):
    old, agent = (
        WPCLAgent.load_from_checkpoint(checkpoint).state_dict(),
        small_agent(demo_root, seed=1, feature_size=width),
    )
    agent.load_weights(checkpoint, new_features=True)
    renewed = {key.rpartition(".")[0] for key, value in agent.state_dict().items() if not value.equal(old[key])}
    inputs = {"contrast", "view_encoder.view_projection.0", "view_encoder.view_projection.1"}
    assert renewed == (set() if width == 16 else inputs)
    quiet_trainer(tmp_path, max_steps=1, limit_val_batches=0).fit(agent, data_from(demo_root, tmp_path, "vit", width))
    assert agent.trained_on == {"view": {"backbone": "vit"}}

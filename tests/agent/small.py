"""A tiny follower and its data, on the generated houses."""

import torch
from lightning import Trainer

from vlnkit import R2RDataModule, REVERIEDataModule, SOONDataModule, WPCLAgent

SIZES = {
    "feature_size": 16,
    "hidden_size": 16,
    "num_heads": 2,
    "feed_forward_size": 24,
    "text_layers": 1,
    "panorama_layers": 1,
    "map_layers": 2,
    "local_layers": 2,
    "vocab_size": 300,
    "text_positions": 64,
}
OBJECT_SIZES = {"r2r": 0, "reverie": 16, "soon": 24}
CAPTION_STYLE = {"view_layout": "sectors", "route_nodes": True, "norm_first": True, "panorama_layers": 0}


class Wanderer(WPCLAgent):
    """Never stops while a node is left."""

    def choose(self, context, steps, scores):
        return torch.as_tensor(steps.choices.shape[1] - 1 - steps.choices[:, ::-1].argmax(axis=1))


def small_data(root, task="r2r", **settings):
    settings = {"view_features": "views.hdf5", "feature_size": 16, "object_lists": "object_lists.json"} | settings
    settings.setdefault("batch_size", 3)
    if task == "r2r":
        return R2RDataModule(root, **settings)
    if task == "reverie":
        return REVERIEDataModule(root, **{"object_features": "objects.hdf5", "object_feature_size": 16} | settings)
    return SOONDataModule(root, object_features="soon_objects.hdf5", object_feature_size=24, **settings)


def small_settings(root, task="r2r", **settings):
    sizes = {name: size for name, size in SIZES.items() if name != "vocab_size" or "text_model" not in settings}
    return sizes | {"tokenizer": str(root / "tokenizer"), "object_feature_size": OBJECT_SIZES[task]} | settings


def small_agent(root, task="r2r", cls=WPCLAgent, seed=0, **settings):
    """Make an agent in eval mode whose weights are large enough for every input to matter."""
    torch.manual_seed(seed)
    agent = cls(**small_settings(root, task, **settings))
    with torch.no_grad():
        for parameter in agent.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter) * parameter.requires_grad)
    return agent.eval()


def quiet_trainer(folder, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    usual = {"accelerator": "cpu", "default_root_dir": folder, "enable_checkpointing": "callbacks" in settings}
    return Trainer(**quiet | usual | settings)


def assert_same_weights(one, other):
    torch.testing.assert_close(dict(one), dict(other), rtol=0, atol=0)


def assert_trains(root, folder, **trainer):
    agent = small_agent(root, "reverie", learning_rate=0.01)
    before = agent.contrast.weight.clone()
    quiet_trainer(folder, gradient_clip_val=1.0, limit_val_batches=1, **trainer).fit(agent, small_data(root, "reverie"))
    assert all(parameter.isfinite().all() for parameter in agent.parameters())
    assert not torch.equal(agent.contrast.weight.cpu(), before)


def assert_backward_repeats_dropout(agent, batch):
    """The states are linear in the last norm's weight and bias, so these times their gradients give the loss back."""
    norm = agent.train().text_encoder.encoder.layers[-1].feed_forward.norm
    for _ in range(2):  # recording, then replaying
        agent.zero_grad()
        loss = agent.rollout(batch, "teacher").context.text.states.square().sum()
        (loss / 2).backward()
        torch.testing.assert_close(norm.weight @ norm.weight.grad + norm.bias @ norm.bias.grad, loss, rtol=1e-5, atol=0)

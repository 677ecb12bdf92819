"""Shortcuts are taken only where a class declares them, and a setting is applied or refused."""

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from examples.a2c import A2CAgent
from tests.agent.small import CAPTION_STYLE, quiet_trainer, small_agent, small_data
from vlnkit import InputError, WPCLAgent, WPCLPretrainer


def passing_on(name):
    return {name: lambda self, *args: getattr(WPCLAgent, name)(self, *args)}


def declared(cls):
    return cls.independent_steps, cls.walks_before_scoring


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        ("rollout_losses", (True, True)),
        ("build_text_encoder", (True, True)),
        ("choose", (True, False)),
        ("build_policy", (False, True)),
        ("update_map", (False, False)),
    ],
)
def test_a_declaration_lapses_with_the_code_that_it_spoke_of(hook, expected):
    assert declared(type("Own", (WPCLAgent,), passing_on(hook))) == expected
    assert declared(type("Mixed", (type("Mixin", (), passing_on(hook)), WPCLAgent), {})) == expected


def test_a_subclass_declares_for_its_own_hooks_and_not_for_its_childrens():
    stateless = type("Stateless", (WPCLAgent,), passing_on("score") | {"independent_steps": True})
    assert stateless.independent_steps
    assert type("Same", (stateless,), {}).independent_steps
    assert not type("Other", (stateless,), passing_on("score")).independent_steps


def test_replacing_a_part_or_a_hook_counts_and_watching_a_module_does_not(demo_root):
    replaced, patched, watched = (small_agent(demo_root) for _ in range(3))
    vouched = small_agent(demo_root, cls=type("Vouched", (WPCLAgent,), {"independent_steps": True}))
    replaced.contrast = vouched.contrast = torch.nn.Identity()
    patched.score = lambda *args: WPCLAgent.score(patched, *args)
    watched.policy.register_forward_hook(lambda *_: None)
    assert [agent.independent_steps for agent in (replaced, patched, watched, vouched)] == [False, False, True, True]


@pytest.mark.parametrize(
    ("hook", "said"),
    [("losses", "in one pass"), ("choose", "declare walks_before_scoring"), ("score", "declare independent_steps")],
)
def test_fit_says_once_which_way_it_takes(demo_root, tmp_path, capsys, hook, said):
    agent = small_agent(demo_root, cls=type("Own", (WPCLAgent,), passing_on(hook)), step_limit=2)
    quiet_trainer(tmp_path, max_steps=2, limit_val_batches=0).fit(agent, small_data(demo_root))
    assert capsys.readouterr().err.count(said) == 1


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (WPCLAgent, {"text_dropout": 0.1}),
        (WPCLAgent, {"freeze_text_model": False}),
        (WPCLAgent, {"aligned_start": True}),
        (WPCLAgent, {"text_model_revision": "main"}),
        (WPCLAgent, {"route_nodes": True, "map_layers": 0}),
        (WPCLAgent, {"temperature": 0.5, "alpha": 0.0}),
        (WPCLAgent, {"schedule": "cosine"}),
        (WPCLAgent, {"history_views": "some"}),
        (WPCLAgent, {"spl_length": "longest"}),
        (WPCLAgent, {"text_layers": -1}),
        (WPCLAgent, {"num_heads": 0}),
        (WPCLPretrainer, {"off_path_share": 40}),
        (WPCLPretrainer, {"gamma": 0.2}),
        (WPCLPretrainer, {"mask_share": 0.5}),
        (WPCLPretrainer, {"off_path_share": 0.5, "tasks": ["mlm"]}),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(demo_root, tmp_path, cls, settings):
    with pytest.raises(InputError, match=f"{next(iter(settings))} is"):
        quiet_trainer(tmp_path, max_steps=1).fit(small_agent(demo_root, cls=cls, **settings), small_data(demo_root))


def test_the_a2c_example_raises_its_reward_without_the_teacher(demo_root, tmp_path):
    settings = {"local_layers": 0, "dropout": 0.0, "feature_dropout": 0.0, "learning_rate": 0.01, "step_limit": 6}
    agent, rewards = small_agent(demo_root, cls=A2CAgent, gamma=0.0, **CAPTION_STYLE, **settings), []
    note = LambdaCallback(on_train_batch_end=lambda run, *_: rewards.append(run.callback_metrics["train/reward"]))
    trainer = quiet_trainer(tmp_path, max_steps=60, limit_val_batches=0, callbacks=[note], enable_checkpointing=False)
    trainer.fit(agent, small_data(demo_root, batch_size=18))
    first, *_, last = torch.stack(rewards).view(6, 10).mean(dim=1)
    assert last > first + 0.5

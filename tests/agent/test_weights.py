import ast
import re
from pathlib import PureWindowsPath

import pytest
import torch

from tests.agent.small import assert_same_weights, quiet_trainer, small_agent, small_data
from tests.cli.running import refusal, vlnkit
from tests.docs.duet_file import write_duet_checkpoint
from vlnkit import InputError, WPCLAgent, WPCLPretrainer
from vlnkit.agent.weights import loading
from vlnkit.agent.weights.duet_names import convert, duet_settings, flat_state
from vlnkit.cli.trained import usual_data


@pytest.fixture
def duet_file(reference):
    return reference / "duet_parity" / "reverie_tiny.pt"


@pytest.fixture
def duet_tensors(duet_file):
    return torch.load(duet_file, weights_only=True)["vln_bert"]["state_dict"]


def saved(tmp_path, content):
    torch.save(content, tmp_path / "weights.pt")
    return tmp_path / "weights.pt"


@pytest.mark.parametrize("stage", ["fine-tuned", "pre-training"])
@pytest.mark.parametrize("task", ["R2R", "REVERIE", "SOON"])
def test_every_tensor_of_full_size_duet_has_its_place(reference, stage, task):
    listing = (reference / "duet_parity" / "state_dict_keys.txt").read_text()
    state = {}
    for section in {"R2R": ["R2R"], "REVERIE": ["R2R", "REVERIE"], "SOON": ["R2R", "REVERIE", "SOON"]}[task]:
        lines = re.search(rf"\[{stage} {section}.*\n#.*\n((?:\w.*\n)*)", listing)[1]  # later sections list additions
        for name, shape in re.findall(r"(\S+) (\[.*\])", lines):
            state[name] = torch.empty(ast.literal_eval(shape), device="meta")
    assert len(state) == int(re.search(rf"\[{stage} {task}.*?\] (\d+) tensors", listing)[1])
    settings = duet_settings(state, "the listing") | {"contrast_module": False}
    with torch.device("meta"):
        pretraining = {"tasks": ["mlm", "mrc"], "object_classes": 1601 if task == "SOON" else 1000}
        agent = WPCLAgent(**settings) if stage == "fine-tuned" else WPCLPretrainer(**settings, **pretraining)
    converted = convert(flat_state(state), "the listing")
    assert {key: value.shape for key, value in converted.items()} == {
        key: value.shape for key, value in agent.state_dict().items()
    }


@pytest.mark.parametrize("layout", ["fine-tuned on several GPUs", "pretraining", "pretraining on several GPUs"])
def test_each_layout_gives_the_same_agent(duet_file, duet_tensors, tmp_path, layout, capsys):
    prefix = "module." if "several" in layout else ""
    if "pretraining" in layout:
        content = {
            prefix + re.sub(r"^vln_bert\.(?=\w+(head|linear)\.)", "", key).replace("vln_bert.", "bert."): value
            for key, value in duet_tensors.items()
        }
        content[f"{prefix}mlm_head.predictions.bias"] = torch.zeros(30522)
        content[f"{prefix}bert.embeddings.position_ids"] = torch.arange(512)
    else:
        content = {"vln_bert": {"state_dict": {prefix + key: value for key, value in duet_tensors.items()}}}
    agent = WPCLAgent.from_duet(saved(tmp_path, content), num_heads=2)
    assert re.search(rf"Loaded \d+ tensors .* {layout.split()[0]} .* initialised: contrast\.", capsys.readouterr().err)
    assert_same_weights(agent.state_dict(), WPCLAgent.from_duet(duet_file, num_heads=2).state_dict())


@pytest.mark.parametrize(
    "key",
    [
        "local_sap_head.net.0.bias",
        "og_head.net.3.weight",
        "lang_encoder.layer.1.attention.self.key.weight",
        "embeddings.word_embeddings.weight",
    ],
)
def test_a_missing_tensor_is_an_error(duet_tensors, tmp_path, key):
    del duet_tensors[f"vln_bert.{key}"]
    with pytest.raises(InputError, match="lacks"):
        WPCLAgent.from_duet(saved(tmp_path, duet_tensors), num_heads=2)


def test_a_tensor_of_another_architecture_is_an_error(duet_tensors, tmp_path):
    with pytest.raises(InputError, match="no place for bev_encoder"):
        WPCLAgent.from_duet(saved(tmp_path, duet_tensors | {"bev_encoder.weight": torch.ones(1)}), num_heads=2)


def test_the_head_count_is_never_guessed_wrongly(duet_file):
    with pytest.raises(InputError, match="num_heads"):
        WPCLAgent.from_duet(duet_file)


def test_what_is_not_a_follower_never_leaves_random_weights(demo_root, tmp_path):
    agent = small_agent(demo_root)
    agent.save(tmp_path / "own.ckpt")
    own = torch.load(tmp_path / "own.ckpt", weights_only=True)
    (tmp_path / "cut.ckpt").write_bytes((tmp_path / "own.ckpt").read_bytes()[:500])
    for path, message in [
        ("", "no checkpoint file"),
        ("runs/gone/best.ckpt", "no checkpoint file"),
        (tmp_path / "cut.ckpt", "damaged"),
    ]:
        with pytest.raises(InputError, match=message):
            agent.load_weights(path)
    for content, message in [
        (own | {"vlnkit": own["vlnkit"] | {"kind": "speaker"}}, "holds a speaker"),
        (own | {"vlnkit": own["vlnkit"] | {"format_version": 99}}, "Upgrade vlnkit"),
        ({f"wrong.{key}": value for key, value in own["state_dict"].items()}, "holds no follower"),
        ({"weights": tmp_path}, "more than weights"),
    ]:
        with pytest.raises(InputError, match=message):
            agent.load_weights(saved(tmp_path, content))
    with pytest.raises(InputError, match="does not fit"):
        small_agent(demo_root, feed_forward_size=8).load_weights(tmp_path / "own.ckpt")
    with pytest.raises(InputError, match="no place"):
        small_agent(demo_root, map_layers=1).load_weights(tmp_path / "own.ckpt")


def test_weights_without_an_object_head_can_start_training_but_not_be_scored(demo_root, tmp_path, capsys):
    small_agent(demo_root).save(tmp_path / "r2r.ckpt")
    agent = small_agent(demo_root, "reverie")
    agent.load_weights(tmp_path / "r2r.ckpt")
    assert "Left as initialised: policy.object_head" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"lacks policy\.object_head"):
        agent.load_weights(tmp_path / "r2r.ckpt", complete=True)


LANGUAGE_MODEL = {"vocab_size": 300, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
LANGUAGE_MODEL |= {"max_position_embeddings": 64, "initializer_range": 0.3}
IDS = (2, 17, 40, 9, 3)


def encoded(agent):
    return agent.text_encoder.encode_ids([IDS])[0]


@torch.no_grad()
def test_bert_gives_the_text_encoder_its_own_outputs(demo_root, tmp_path):
    from transformers import BertConfig, BertModel

    bert = BertModel(BertConfig(num_hidden_layers=3, **LANGUAGE_MODEL)).eval()
    bert.save_pretrained(tmp_path)
    agent = small_agent(demo_root, text_layers=2)
    agent.load_weights(tmp_path)
    torch.testing.assert_close(encoded(agent), bert(torch.tensor([IDS]), output_hidden_states=True).hidden_states[2])
    with pytest.raises(InputError, match="lacks"):
        small_agent(demo_root, text_layers=4).load_weights(tmp_path)


@pytest.mark.parametrize("layout", ["hub", "model_LXRT.pth"])
@torch.no_grad()
def test_lxmert_starts_the_text_encoder_and_both_branches(demo_root, tmp_path, layout):
    from transformers import LxmertConfig, LxmertForPreTraining

    sizes = {"l_layers": 1, "x_layers": 3, "r_layers": 1, "visual_feat_dim": 8, "num_qa_labels": 2}
    model = LxmertForPreTraining(LxmertConfig(**LANGUAGE_MODEL, **sizes)).eval()
    model.save_pretrained(tmp_path)
    original = {f"module.{key.replace('lxmert.', 'bert.')}": value for key, value in model.state_dict().items()}
    agent = small_agent(demo_root, cls=WPCLPretrainer, tasks=["mlm"])
    agent.load_weights(tmp_path if layout == "hub" else saved(tmp_path, original))

    lxmert, theirs = model.lxmert, model.lxmert.encoder.x_layers[1]
    words = lxmert.embeddings(torch.tensor([IDS]), token_type_ids=torch.zeros(1, len(IDS), dtype=torch.long))
    torch.testing.assert_close(encoded(agent), lxmert.encoder.layer[0](words)[0])
    for name in ("map_branch", "local_branch"):
        branch = getattr(agent.policy, name)
        assert branch.cross[1].key_value.weight[16:].equal(theirs.visual_attention.att.value.weight)
        assert branch.layers[1].feed_forward.up.weight.equal(theirs.visn_inter.dense.weight)
        assert agent.masked_words.layers[name][1].attention.out.weight.equal(theirs.lang_self_att.output.dense.weight)
    assert agent.masked_words.transform[0].weight.equal(model.cls.predictions.transform.dense.weight)


def test_a_subclass_from_a_notebook_imports_trains_and_reloads(duet_file, demo_root, tmp_path):
    class Tempered(WPCLAgent):
        def __init__(self, start=1.0, **settings):
            super().__init__(**settings)
            self.sharpness = torch.nn.Parameter(torch.tensor(start))

        def encode_views(self, context, steps, panoramas):
            return super().encode_views(context, steps, panoramas) * self.sharpness

    copy = saved(tmp_path, torch.load(duet_file, weights_only=True))
    agent = Tempered.from_duet(copy, num_heads=2, start=2.0, tokenizer=demo_root / "tokenizer", learning_rate=0.01)
    copy.unlink()
    assert agent.policy.fusion[0].weight.equal(WPCLAgent.from_duet(duet_file, num_heads=2).policy.fusion[0].weight)
    trainer = quiet_trainer(tmp_path, max_steps=2, limit_val_batches=0)
    trainer.fit(agent, small_data(demo_root, "reverie"))
    trainer.save_checkpoint(tmp_path / "trained.ckpt")
    reloaded = Tempered.load_from_checkpoint(tmp_path / "trained.ckpt")
    assert reloaded.hparams.start == 2.0 != reloaded.sharpness
    assert_same_weights(reloaded.state_dict(), agent.state_dict())
    with pytest.raises(InputError, match="Tempered"):
        WPCLAgent.load_from_checkpoint(tmp_path / "trained.ckpt")


def test_pre_exploration_follows_the_weights_into_predictions(demo_root, tmp_path):
    agent, batch = small_agent(demo_root), small_data(demo_root).batch("val_unseen")[::6]
    agent.pre_explored = {batch.items[0].scan}
    agent.save(tmp_path / "agent.ckpt")
    started = small_agent(demo_root)
    started.load_weights(tmp_path / "agent.ckpt")
    for loaded in (started, WPCLAgent.load_from_checkpoint(tmp_path / "agent.ckpt")):
        assert [walk.pre_explored for walk in loaded.predict_step(batch)] == [True, False]


@pytest.mark.parametrize(
    ("views", "objects", "task"), [(768, 0, "R2R"), (768, 768, "REVERIE"), (1024, 768, "REVERIE"), (768, 2048, "SOON")]
)
def test_the_published_widths_tell_the_task(views, objects, task):
    data = usual_data("follower", {"feature_size": views, "object_feature_size": objects}, "file")
    assert data["class_path"] == f"vlnkit.{task}DataModule"


def test_widths_that_fit_two_tasks_are_not_guessed_at():
    with pytest.raises(InputError, match="--data"):
        usual_data("follower", {"feature_size": 2048, "object_feature_size": 2048}, "file")


def test_import_duet_replaces_a_file_only_when_asked(tmp_path, capsys):
    write_duet_checkpoint(duet := tmp_path / "duet", 50)
    (tmp_path / "mine.ckpt").write_text("mine")
    assert "also an input" in refusal(capsys, "import-duet", duet, "--out", duet)
    assert "--overwrite" in refusal(capsys, "import-duet", duet, "--out", tmp_path / "mine.ckpt")
    vlnkit("import-duet", duet, "--out", tmp_path / "mine.ckpt", "--overwrite")
    imported = WPCLAgent.load_from_checkpoint(tmp_path / "mine.ckpt")
    assert_same_weights(imported.state_dict(), WPCLAgent.from_duet(duet).state_dict())


def test_a_hub_name_is_not_respelt_as_a_windows_path(monkeypatch):
    class WindowsPath(PureWindowsPath):
        def expanduser(self):
            return self

    asked = []
    monkeypatch.setattr(loading, "Path", WindowsPath)
    monkeypatch.setattr(loading, "_pretrained_state", lambda name: asked.append(name) or {})
    with pytest.raises(InputError, match="holds no follower"):
        loading.Weights.read("unc-nlp/lxmert-base-uncased")
    assert asked == ["unc-nlp/lxmert-base-uncased"]

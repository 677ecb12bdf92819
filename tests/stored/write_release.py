"""Write the files that ``test_releases.py`` opens, with whichever release of vlnkit is on the path.

    PYTHONPATH=CHECKOUT python tests/stored/write_release.py tests/stored/COMMIT.tar.xz

The houses are generated and the language models random. Each run has four steps, and its checkpoint is that of the
second. The only change made afterwards is that absolute paths become relative to the archive.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import torch
from transformers import AutoTokenizer, BertConfig, BertModel

from vlnkit import InstructionGAN, R2RDataModule, REVERIEDataModule, WPCLAgent, demo
from vlnkit.cli.main import main
from vlnkit.files import DataRoot, FeatureStore
from vlnkit.training.callbacks import KeepCheckpoints

EVERY_RUN = "--data.root=root --data.batch_size=2 --trainer.precision=32-true --trainer.val_check_interval=2"
FOLLOWER = (
    "--model.feature_size=8 --model.hidden_size=8 --model.num_heads=2 --model.feed_forward_size=8 --model.text_layers=1"
    " --model.map_layers=1 --model.text_positions=64 --model.step_embeddings=16 --model.learning_rate=0.02"
    " --model.warmup_steps=0 --model.schedule=linear --trainer.max_steps=4"
)
SPEAKER = "--model.feature_size=8 --model.max_tokens=8 --model.generator_lr=0.02 --model.warmup=0"
STORES = "--data.view_features=store --data.object_lists=lists.json"
RUNS = {
    "follower": f"--model=WPCLAgent --data=vlnkit.REVERIEDataModule {FOLLOWER} {STORES} --model.panorama_layers=1"
    " --model.local_layers=1 --model.tokenizer=root/tokenizer --model.vocab_size=200 --model.object_feature_size=8"
    " --data.object_features=objects.hdf5 --trainer.callbacks=vlnkit.training.callbacks.KeepCheckpoints",
    "frozen": f"--config=r2r-captions {FOLLOWER} --model.text_model=bert --data.caption_encoder=bert",
    "speaker": f"--config=reverie-aigen-llama {SPEAKER} {STORES} --model.generator=llama --model.discriminator=llama"
    " --model.quantization=null --model.lora_rank=2 --model.generator_steps=1 --model.discriminator_steps=2"
    " --model.adversarial_steps=1 --trainer.accumulate_grad_batches=1",
    "scratch": f"--config=r2r-speaker-captions {SPEAKER} {STORES} --model.scratch_width=32 --model.scratch_layers=1"
    " --model.vocabulary_size=270 --model.generator_steps=4",
}


def write_inputs():
    sizes = {"train_houses": 1, "unseen_houses": 1, "train_paths": 6, "eval_paths": 2, "grid": (3, 2)}
    root = demo.write_dataset("root", feature_size=8, soon_feature_size=8, **sizes)
    views = FeatureStore.open(root / "views.hdf5")
    FeatureStore.write("store", ((key, views.rows[span]) for key, span in views.spans.items()), {"backbone": "drawn"})
    main(["objects", "--root=root", "--out=lists.json"])
    tokenizer = AutoTokenizer.from_pretrained(root / "tokenizer")
    tokenizer.save_pretrained("bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(tokenizer), max_position_embeddings=64, **sizes)).save_pretrained("bert")
    texts = [text for item in DataRoot(root, "reverie").items("train") for text in item.references]
    demo.write_tiny_llama("llama", texts, hidden_size=8, layers=1, vocab_size=280)
    for unused in ("views.hdf5", "soon_objects.hdf5", "object_lists.json"):
        (root / unused).unlink()


def train(name):
    def save_and_keep(self, trainer, label):
        save(self, trainer, label)
        if label == "last" and trainer.global_step == 2:
            shutil.copy(f"runs/{name}/last.ckpt", f"{name}.ckpt")

    save, KeepCheckpoints._save = KeepCheckpoints._save, save_and_keep
    main(["fit", *RUNS[name].split(), *EVERY_RUN.split(), f"--trainer.default_root_dir=runs/{name}"])
    KeepCheckpoints._save = save
    main(["predict", f"--ckpt_path={name}.ckpt", "--split=val_unseen", f"--out={name}.json"])
    final = torch.load(f"runs/{name}/last.ckpt", weights_only=True)["state_dict"]
    return {key: tensor.norm().item() for key, tensor in final.items() if not key.startswith("text_encoder.model.")}


@torch.no_grad()
def numbers(module, data):
    """Give each decision's probability of stopping, or each instruction's negative log-likelihood."""
    batch = data.batch("val_unseen")
    if module.kind == "follower":
        return module.eval().rollout(batch).scores.logits.softmax(dim=1)[:, 0].tolist()
    sentences = module.sentences(batch.items, [episode.instruction.text for episode in batch.episodes])
    return module.eval().likelihood_loss(module.prompts(batch.items, batch.scenes), sentences).tolist()


def data_of(name):
    if name == "frozen":
        return R2RDataModule("root", "captions", caption_encoder="bert")
    if name == "scratch":
        return R2RDataModule("root", "store", object_lists="lists.json")
    objects = {"object_features": "objects.hdf5"} if name == "follower" else {}
    return REVERIEDataModule("root", "store", object_lists="lists.json", **objects)


def relative(value):
    if isinstance(value, dict):
        return {key: relative(each) for key, each in value.items()}
    return value.replace(f"{Path.cwd()}/", "") if isinstance(value, str) else value


def write_all():
    write_inputs()
    expected = {name: {"final_norms": train(name)} for name in RUNS}
    for name in RUNS:
        cls = WPCLAgent if name in ("follower", "frozen") else InstructionGAN
        module = cls.load_from_checkpoint(f"{name}.ckpt")
        expected[name]["numbers"] = numbers(module, data_of(name))
        if cls is InstructionGAN:
            module.save_pretrained(f"{name}-folder")
        torch.save(relative(torch.load(f"{name}.ckpt", weights_only=True)), f"{name}.ckpt")
    whole = InstructionGAN("llama", "llama", feature_size=8, quantization=None, lora_rank=0, most_objects=2)
    torch.nn.init.normal_(whole.generator.words.weight)
    whole.save_pretrained("whole-folder")
    expected["whole"] = {"numbers": numbers(whole, data_of("whole"))}
    Path("expected.json").write_text(json.dumps(expected))
    shutil.rmtree("runs")
    for file in (*Path().glob("*-folder/*.json"), *Path().glob("*-folder/*.md"), Path("lists.json")):
        file.write_text(relative(file.read_text()))


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return member


if __name__ == "__main__":
    with tarfile.open(sys.argv[1], "w:xz") as archive, tempfile.TemporaryDirectory() as folder:
        os.environ["VLNKIT_CACHE"] = f"{folder}/cache"
        Path(folder, "files").mkdir()
        with chdir(Path(folder, "files")):
            write_all()
            archive.add(".", filter=anonymous)

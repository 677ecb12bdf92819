"""The speaker as it is used once trained: a generator that is scored, asked for instructions, saved and loaded."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torchmetrics import Metric

from vlnkit.data.base import VLNDataModule
from vlnkit.data.batch import Batch
from vlnkit.data.needs import DataNeeds
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.files.annotations import write_items
from vlnkit.metrics.instructions import DEFAULT_METRICS, check_metrics
from vlnkit.metrics.modules import InstructionScores
from vlnkit.speaker import scratch
from vlnkit.speaker.bases import BaseDtype, Quantization, memory_advice
from vlnkit.speaker.consensus import common_phrases
from vlnkit.speaker.decoding import Decoding
from vlnkit.speaker.networks import SpeakerNetworks
from vlnkit.speaker.prompts import Prompt, describe_path, hide_label, show_label
from vlnkit.speaker.scratch import SCRATCH
from vlnkit.speaker.settings import check_ranges, idle_settings
from vlnkit.tasks import DEFAULT_TASK
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import write_json
from vlnkit.world.episode import Instruction, Item
from vlnkit.world.target import Target

USUAL_OBJECTS = 10
SAMPLES_SHOWN = 4
KEPT_WHOLE = 0.99  # the share of training instructions that the default max_tokens leaves uncut
PROMPTS_READ, ITEMS_COUNTED = 2000, 10_000  # enough to find the words of prompts, and the common phrases


class Description(NamedTuple):
    """What ``predict`` gives for one item."""

    id: str
    instructions: list[str]


class Speaker(SpeakerNetworks):
    """Writes instructions for paths. ``InstructionGAN`` adds its training.

    Args:
        generator: A Hugging Face causal language model, by name or folder. ``from-scratch`` is a small Llama with
            random weights, which trains whole: quantisation, LoRA and checkpointing do not apply to it.
        generator_revision: Its commit on the Hub. Checkpoints record the one that was loaded.
        feature_size: The width of the view features.
        quantization: ``nf4`` holds the frozen bases in 4 bits. None holds them in full.
        base_dtype: The type of their unquantised weights. ``auto`` is the machine's fastest under NF4, else fp32.
        lora_rank: The adapters' rank. 0 trains the whole of each base, which must then be unquantised.
        lora_alpha: The adapters' output is scaled by ``lora_alpha / lora_rank``.
        lora_dropout: Dropout on the adapters' input.
        gradient_checkpointing: Run each layer again in the backward pass instead of keeping its activations.
        scratch_width: The width of a network from scratch, a multiple of 32.
        scratch_layers: Its layers.
        scratch_dropout: Dropout on what each of its blocks adds.
        vocabulary_size: The most tokens that its vocabulary may have.
        merges: That vocabulary. ``fit`` learns it from ``train_split``, and checkpoints record it.
        feature_dropout: Dropout on the view features.
        most_objects: How many of the goal's objects the prompt names. By default 10 if training has object lists.
        turns: Tell the turn and the slope at each step, for left, right, up and down. Not in the paper.
        cue_gain: Multiplies the turn and slope inputs, and the marks of sides and panoramas.
        face_target: At the goal, look at the target instead of straight on. Not in the paper.
        goal_panorama: Add the mean of the goal's 36 views, and name the objects seen most in them. Not in the paper.
        side_views: At each step, show the means of the views to the left, to the right and ahead. Not in the paper.
        storey: Tell the goal's storey, which is worked out from the viewpoints' heights. Not in the paper.
        copy_label: Write the target's label as one mark, so that a small model can say any. Not in the paper.
        max_tokens: Where instructions are cut. By default ``fit`` takes 64, or as many as 99% of its instructions need.
        instructions_per_path: How many to predict. Validation scores the first.
        beams: The width of beam search. 1 is greedy.
        sample: Draw each token instead of taking the likeliest.
        sampling_temperature: Divides the logits when sampling.
        top_p: Sample among the likeliest tokens that make up this much probability.
        candidates: Above 1, replace greedy decoding: sample this many, and keep those that agree most with the rest.
        metrics: Any of bleu, meteor, rouge_l, cider and spice. METEOR and SPICE need Java.
    """

    selection_score = "cider"
    architecture = (
        "generator",
        "generator_revision",
        "quantization",
        "lora_rank",
        "lora_alpha",
        "scratch_width",
        "scratch_layers",
        "vocabulary_size",
        "feature_size",
        "most_objects",
        "turns",
        "cue_gain",
        "face_target",
        "goal_panorama",
        "side_views",
        "storey",
        "copy_label",
    )

    def __init__(
        self,
        generator: str = "meta-llama/Llama-2-7b-chat-hf",
        *,
        generator_revision: str | None = None,
        feature_size: int = 2048,
        quantization: Quantization = "nf4",
        base_dtype: BaseDtype = "auto",
        lora_rank: int = 16,
        lora_alpha: float = 32.0,
        lora_dropout: float = 0.0,
        gradient_checkpointing: bool = True,
        scratch_width: int = 128,
        scratch_layers: int = 3,
        scratch_dropout: float = 0.1,
        vocabulary_size: int = 1024,
        merges: list[str] | None = None,
        feature_dropout: float = 0.0,
        most_objects: int | None = None,
        turns: bool = False,
        cue_gain: float = 1.0,
        face_target: bool = False,
        goal_panorama: bool = False,
        side_views: bool = False,
        storey: bool = False,
        copy_label: bool = False,
        max_tokens: int | None = None,
        instructions_per_path: int = 1,
        beams: int = 1,
        sample: bool = False,
        sampling_temperature: float = 1.0,
        top_p: float = 1.0,
        candidates: int = 1,
        metrics: Sequence[str] = DEFAULT_METRICS,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.keep_settings()
        self.feature_size = feature_size
        self.decoding = Decoding(instructions_per_path, beams, sample, sampling_temperature, top_p, candidates)
        self._samples: list[dict[str, Any]] = []
        check_ranges(self.settings)
        self.generator = self.build_generator().train()  # Hugging Face models arrive in eval mode

    @property
    def data_needs(self) -> DataNeeds:
        return DataNeeds(self.feature_size, describes_items=True)

    def study_text(self, items: Sequence[Item], scenes: Scenes) -> None:
        """Take what is counted from the training items: common phrases, and a vocabulary and a length if due.

        ``fit`` calls this. It also says how many instructions are too long.
        """
        settings, generator = self.settings, self.generator
        texts = [self._as_learnt(text, item) for item in items for text in item.references]
        if settings.generator == SCRATCH and settings.merges is None:
            told = [prompt.text for prompt in self.prompts(items[:: 1 + len(items) // PROMPTS_READ], scenes)]
            self.use_merges(scratch.learn_merges(texts + told, settings.vocabulary_size))
        generator.phrases = common_phrases([item.references for item in items[:: 1 + len(items) // ITEMS_COUNTED]])
        lengths = np.array([len(ids) for ids in generator.whole_ids(texts)] if texts else [0])
        if settings.max_tokens is None:
            needed = int(np.quantile(lengths, KEPT_WHOLE, method="higher"))
            settings.max_tokens = generator.max_tokens = max(generator.max_tokens, needed)
        if (cut := (lengths > settings.max_tokens).sum()) and self.global_rank == 0:
            say(f"{cut:,} of {len(texts):,} training instructions are cut at max_tokens={settings.max_tokens}.")

    def build_prompt(self, item: Item, scenes: Scenes) -> Prompt:
        """Say what the networks are told about an item, whose instructions have been taken away."""
        settings = self.settings
        options = {name: settings[name] for name in ("turns", "face_target", "goal_panorama", "side_views", "storey")}
        prompt = describe_path(item, scenes, self._most_objects(scenes), **options)
        return replace(prompt, cues=prompt.cues * settings.cue_gain)

    def prompts(self, items: Sequence[Item], scenes: Scenes) -> list[Prompt]:
        """Give each item's prompt."""
        return [self.build_prompt(_saying(item, []), scenes) for item in items]

    def sentences(self, items: Sequence[Item], texts: Sequence[str]) -> Tensor:
        """Give a text for each item in the generator's ids, as both networks read it, ``[batch, tokens]``."""
        return self.generator.encode([self._as_learnt(text, item) for item, text in zip(items, texts, strict=True)])

    @memory_advice()
    def speak(self, items: Sequence[Item], scenes: Scenes, **decoding: Any) -> list[Item]:
        """Give the items with generated instructions in place of any they had. ``decoding`` replaces settings."""
        if not items:
            return []
        self.check_scenes(scenes)
        written = self.generator.write(
            self.prompts(items, scenes),
            self.decoding.changed(**decoding),
            lambda row, text: show_label(text, items[row]) if self.settings.copy_label else text,
        )
        return [self._spoken(item, texts) for item, texts in zip(items, written, strict=True)]

    def describe(
        self,
        path: Sequence[str],
        scenes: Scenes,
        scan: str,
        heading: float = 0.0,
        target: str | None = None,
        language: str | None = None,
    ) -> str:
        """Write one instruction for a path of viewpoints that starts at ``heading``.

        ``target`` is a label, and ``language`` one of the training items' tags, if they had any.
        """
        if not path:
            raise InputError("The path is empty. List its viewpoints from the start to the goal.")
        scenes.view_store.require(scenes.houses[scan])
        aim = Target(name=target) if target else None
        item = Item(DEFAULT_TASK, "given", scan, tuple(path), heading, target=aim, language=language)
        return self.speak([item], scenes, instructions_per_path=1)[0].references[0]

    def idle_settings(self) -> dict[str, str]:
        return idle_settings(self.settings)

    def setup(self, stage: str) -> None:
        if self.datamodule and self.datamodule.parts != [self.datamodule]:
            raise InputError(
                "A speaker writes in one task's style. Give it that task's DataModule, not a mix of tasks."
            )
        super().setup(stage)
        if stage != "predict":
            check_metrics(self.settings.metrics)
        if data := self.datamodule:
            if stage == "fit":
                self.settings.most_objects = self._most_objects(data.scenes)
                self.study_text(data.items(data.train_split), data.scenes)
            # A prompt for each house, so that one which lacks an input fails now and not at the first validation.
            one_each = {item.scan: item for split in data.splits(stage) for item in data.items(split)}
            self.prompts(list(one_each.values()), data.scenes)

    def build_scores(self, batch: Batch) -> Metric:
        return InstructionScores(self.settings.metrics)

    def evaluate(self, batch: Batch, scores: Metric) -> None:
        if silent := next((item for item in batch.items if not item.references), None):
            raise InputError(f"{batch.split}: item {silent.id} has no text to score against. Use predict instead.")
        sentences = [item.references[0] for item in self.speak(batch.items, batch.scenes, instructions_per_path=1)]
        references = [item.references for item in batch.items]
        scores.update(sentences, references, [item.scan in self.pre_explored for item in batch.items])
        if sentences and sum(sample["split"] == batch.split for sample in self._samples) < SAMPLES_SHOWN:
            sample = {"id": batch.items[0].id, "generated": sentences[0], "references": references[0]}
            self._samples.append({"split": batch.split} | sample)

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        samples, self._samples = self._samples, []
        folder = self.logger and self.trainer.log_dir  # every process must ask, since the answer is broadcast
        if self.trainer.is_global_zero and not self.trainer.sanity_checking:
            say("".join(f"\n{sample['split']} {sample['id']}: {sample['generated']}" for sample in samples))
            if folder:
                write_json(Path(folder, "samples", f"step-{self.global_step}.json"), samples)

    def predict_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> list[Description]:
        return [Description(item.id, item.references) for item in self.speak(batch.items, batch.scenes)]

    def write_predictions(self, path: PathLike, predictions: list[Description], data: VLNDataModule) -> None:
        """Write the described items as an annotation file, in the order of their split."""
        texts, items = dict(predictions), data.items(data.predict_split)
        write_items(path, [self._spoken(item, texts[item.id]) for item in items if item.id in texts])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.settings.max_tokens is None and (trained := checkpoint["hyper_parameters"]["max_tokens"]):
            self.settings.max_tokens = self.generator.max_tokens = trained

    def _spoken(self, item: Item, texts: Sequence[str]) -> Item:
        return replace(_saying(item, texts), pre_explored=item.pre_explored or item.scan in self.pre_explored)

    def _as_learnt(self, text: str, item: Item) -> str:
        return hide_label(text, item) if self.settings.copy_label else text

    def _most_objects(self, scenes: Scenes) -> int:
        if self.settings.most_objects is None:
            return USUAL_OBJECTS if scenes.object_lists else 0
        return self.settings.most_objects


def _saying(item: Item, texts: Sequence[str]) -> Item:
    return replace(item, instructions=tuple(map(Instruction, texts)), dialogue=())

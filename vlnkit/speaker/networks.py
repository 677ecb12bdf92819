"""How a speaker's networks are built from its settings, and how their weights are stored and loaded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from vlnkit.errors import InputError
from vlnkit.speaker import bases, pretrained, scratch
from vlnkit.speaker.generator import Generator
from vlnkit.speaker.reader import PathReader
from vlnkit.speaker.scratch import SCRATCH
from vlnkit.training import provenance
from vlnkit.training.checkpoints import STAMP, Stamp
from vlnkit.training.module import VLNModule
from vlnkit.training.saved import Saved
from vlnkit.training.stored import ONLY_RUNNING
from vlnkit.utils.hugging_face import absolute_name, loaded_commit, tokenizer_digest, weights_digest
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike

PROMPT_SETTINGS = (
    *("most_objects", "turns", "cue_gain", "face_target", "goal_panorama", "side_views", "storey", "copy_label"),
)


class SpeakerNetworks(VLNModule):
    """Holds the generator, and stores only what trains. ``Speaker`` explains the settings."""

    kind = "speaker"
    generator: Generator

    def __init__(self) -> None:
        super().__init__()
        self._digests: dict[str, str] = {}  # of the bases and tokenizers that have been loaded
        self._awaited: dict[str, str] = {}  # those that a stored discriminator needs, until it is built

    @property
    def settings(self) -> Any:
        """The constructor's arguments, as checkpoints store them."""
        return self.hparams

    def build_generator(self) -> Generator:
        """Load the generator's base and give it adapters, or build it from scratch."""
        settings = self.settings
        trains_discriminator = settings.get("discriminator_steps") or settings.get("adversarial_steps")
        if trains_discriminator and settings.discriminator != SCRATCH and not ONLY_RUNNING.get():
            self.base_tokenizer("discriminator")  # a tokenizer that fails should do so before minutes of quantising
        if settings.generator == SCRATCH:
            model = self.small_llama(settings.vocabulary_size)
            tokenizer = scratch.build_tokenizer(settings.merges or [])
        else:
            base, tokenizer = self.load_base("generator")
            model = self.adapt(base)
        return Generator(model, tokenizer, self.feature_size, settings.max_tokens, settings.feature_dropout)

    def small_llama(self, vocabulary_size: int) -> Any:
        """Build a language model with random weights."""
        settings = self.settings
        return scratch.build_llama(
            vocabulary_size, settings.scratch_width, settings.scratch_layers, settings.scratch_dropout
        )

    def use_merges(self, merges: list[str] | None) -> None:
        """Replace the vocabulary of a generator from scratch."""
        self.settings.merges = merges
        self.generator.use_tokenizer(scratch.build_tokenizer(merges or []))

    def base_name(self, network: str) -> str:
        """Give the name of a network's base. A folder's is made absolute, so that checkpoints load from anywhere."""
        if self.settings[network] != SCRATCH:
            self.settings[network] = absolute_name(self.settings[network])
        return self.settings[network]

    def base_tokenizer(self, network: str) -> Any:
        """Load the tokenizer of a network's base."""
        return bases.load_tokenizer(self.base_name(network), self.settings[f"{network}_revision"], network)

    def load_base(self, network: str) -> tuple[Any, Any]:
        """Load the model and tokenizer that the settings name for a network, and record exactly which they were."""
        settings, tokenizer = self.settings, self.base_tokenizer(network)
        name, revision = settings[network], settings[f"{network}_revision"]
        base = bases.load_base(name, revision, settings.quantization, settings.base_dtype)
        settings[f"{network}_revision"] = loaded_commit(name, revision)
        self._digests[f"{network}'s tokenizer"] = tokenizer_digest(tokenizer)
        if settings.lora_rank:  # the word embeddings are never quantised
            self._digests[network] = weights_digest([base.get_input_embeddings().weight])
        self.check_contents(self._awaited)
        return base, tokenizer

    def adapt(self, base: Any) -> Any:
        """Give a base its adapters and its gradient checkpointing."""
        settings = self.settings
        if settings.lora_rank:
            base = bases.add_adapters(base, settings.lora_rank, settings.lora_alpha, settings.lora_dropout)
        if settings.gradient_checkpointing:
            bases.recompute_layers(base)
        return base

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """Give the weights that train. The frozen bases are named in the settings instead."""
        state = super().state_dict(*args, **kwargs)
        prefix = kwargs.get("prefix", "")
        for name, network in self.named_children():
            if isinstance(network, PathReader):
                trained = {f"{prefix}{name}.{key}" for key in network.trained_weights()}
                for key in [key for key in state if key.startswith(f"{prefix}{name}.model.") and key not in trained]:
                    del state[key]
        return state

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[STAMP]["phrases"] = self.generator.phrases

    @property
    def inputs_read(self) -> tuple[str, ...]:
        return (provenance.VIEWS,) if self.settings.most_objects == 0 else (provenance.VIEWS, provenance.LISTS)

    @property
    def frozen_models(self) -> tuple[str, ...]:
        return ("generator",) if pretrained.is_adapted(self.settings) else ()

    def contents(self) -> dict[str, str]:
        return self._awaited | self._digests

    def binding_settings(self, settings: Mapping[str, Any], fine_tuning: bool) -> dict[str, Any]:
        return {} if fine_tuning else {name: settings.get(name) for name in PROMPT_SETTINGS}

    def inherit(
        self, stamp: Stamp, settings: Mapping[str, Any], fine_tuning: bool = False, new_features: bool = False
    ) -> None:
        self.check_base("generator", settings)
        self.check_contents(_of_generator(stamp.contents))  # also for new features
        super().inherit(stamp, settings, fine_tuning, new_features)
        self._awaited = {key: value for key, value in stamp.contents.items() if key.startswith("discriminator")}
        self.generator.phrases = stamp.phrases
        if self.settings.most_objects is None and not fine_tuning:
            self.settings.most_objects = settings.get("most_objects")  # as training worked it out

    def write_files(self, folder: Path, settings: dict[str, Any]) -> None:
        pretrained.write_generator(folder, self.generator, settings)

    def read_files(self, folder: Path, settings: Mapping[str, Any]) -> dict[str, Tensor]:
        return {f"generator.{name}": tensor for name, tensor in pretrained.read_generator(folder, settings).items()}

    def check_base(self, network: str, stored: Mapping[str, Any]) -> None:
        """Refuse weights that were trained on another base. A folder is known by its contents instead."""
        name, revision = self.settings[network], self.settings[f"{network}_revision"]
        was, was_at = stored[network], stored[f"{network}_revision"]
        if was_at and not Path(name).is_dir() and revision != was_at:
            raise InputError(
                f"The checkpoint's {network} was trained on {was} at revision {was_at}, not on {name} at {revision}. "
                f"Set {network} and {network}_revision as they were."
            )
        if (name == SCRATCH) != (was == SCRATCH):
            raise InputError(f"The checkpoint's {network} is {was}, not {name}. Set {network} as it was.")
        if name == SCRATCH:
            if network == "generator" and stored["merges"] != self.settings.merges:
                self.use_merges(stored["merges"])  # the weights mean nothing under another vocabulary
            return
        for setting in ("lora_rank", "lora_alpha"):
            if stored[setting] != self.settings[setting]:
                raise InputError(f"The checkpoint was trained with {setting}={stored[setting]}. Set it so here too.")

    def load_weights(self, path: PathLike, complete: bool = False, new_features: bool = False) -> None:
        """Start from a checkpoint, a model folder or a Hub name. Its generator must be whole."""
        saved = Saved.open(path, self.kind)
        stamp, stored, state = saved.stamp, saved.checkpoint["hyper_parameters"], self.stored_weights(saved)
        if "discriminator" not in self.settings or stored.get("discriminator") != self.base_name("discriminator"):
            stamp.contents = _of_generator(stamp.contents)  # a discriminator on another base is left behind
        self.inherit(stamp, stored, not complete, new_features)
        if resized := new_features and stored["feature_size"] != self.feature_size:
            state = {name: tensor for name, tensor in state.items() if name.startswith("generator.")}
            state |= self.generator.projection.features.state_dict(prefix="generator.projection.features.")
        loaded = self.take_weights(state, stored)
        say(f"Loaded {loaded} from {path}." + (" Its layer for the view features starts anew." if resized else ""))

    def take_weights(self, state: Mapping[str, Tensor], stored: Mapping[str, Any]) -> str:
        """Load the weights of a run with the ``stored`` settings, and name what was loaded."""
        self.load_state_dict(state)
        return "the generator"


def _of_generator(contents: Mapping[str, str]) -> dict[str, str]:
    return {name: digest for name, digest in contents.items() if name.startswith("generator")}

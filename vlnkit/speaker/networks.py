"""How a speaker's networks are built from its settings, and how their weights are stored and loaded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from vlnkit.errors import InputError
from vlnkit.speaker import bases, pretrained, scratch
from vlnkit.speaker.generator import Generator
from vlnkit.speaker.reader import PathReader
from vlnkit.speaker.scratch import SCRATCH
from vlnkit.training.checkpoints import STAMP, check_stamp, read_weights
from vlnkit.training.module import VLNModule
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike


class SpeakerNetworks(VLNModule):
    """Holds the generator, and stores only what trains. ``Speaker`` explains the settings."""

    kind = "speaker"
    generator: Generator

    @property
    def settings(self) -> Any:
        """The constructor's arguments, as checkpoints store them."""
        return self.hparams

    def build_generator(self) -> Generator:
        """Load the generator's base and give it adapters, or build it from scratch."""
        settings = self.settings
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
        if self.settings[network] != SCRATCH and (folder := Path(self.settings[network]).expanduser()).is_dir():
            self.settings[network] = str(folder.resolve())
        return self.settings[network]

    def load_base(self, network: str) -> tuple[Any, Any]:
        """Load the model and tokenizer that the settings name for a network, and record exactly which they were."""
        settings = self.settings
        name, revision = self.base_name(network), settings[f"{network}_revision"]
        tokenizer = bases.load_tokenizer(name, revision)
        base = bases.load_base(name, revision, settings.quantization, settings.base_dtype)
        settings[f"{network}_revision"] = bases.loaded_commit(name, revision)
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

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.check_base("generator", checkpoint["hyper_parameters"])
        self.generator.phrases = checkpoint[STAMP].get("phrases", {})

    def check_base(self, network: str, stored: Mapping[str, Any]) -> None:
        """Refuse weights that were trained on another base. A folder is taken for a copy of the right one."""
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
        """Start from a checkpoint, or from a folder that ``save_pretrained`` wrote. Its generator must be whole."""
        if (folder := Path(path).expanduser()).is_dir():
            card = pretrained.read_card(folder)
            stored, features, phrases = card.settings, card.features, card.phrases
            state = {f"generator.{name}": tensor for name, tensor in pretrained.read_generator(folder).items()}
        else:
            checkpoint = read_weights(path)
            check_stamp(checkpoint, self.kind, path)
            stored, features = checkpoint["hyper_parameters"], checkpoint[STAMP].get("features", {})
            state, phrases = checkpoint["state_dict"], checkpoint[STAMP].get("phrases", {})
        self.check_base("generator", stored)
        if resized := new_features and stored["feature_size"] != self.feature_size:
            state = {name: tensor for name, tensor in state.items() if name.startswith("generator.")}
            state |= self.generator.projection.features.state_dict(prefix="generator.projection.features.")
        loaded = self.take_weights(state, stored)
        self.generator.phrases = phrases
        self.trained_on = {} if new_features else features
        say(f"Loaded {loaded} from {path}." + (" Its layer for the view features starts anew." if resized else ""))

    def take_weights(self, state: Mapping[str, Tensor], stored: Mapping[str, Any]) -> str:
        """Load the weights of a run with the ``stored`` settings, and name what was loaded."""
        self.load_state_dict(state)
        return "the generator"

    def save_pretrained(self, folder: PathLike) -> None:
        """Write the generator alone, as a PEFT adapter with its projection, into a new folder."""
        settings = {name: value for name, value in self.settings.items() if not name.startswith("_")}
        pretrained.write_folder(folder, self.generator, settings, self.trained_on)

    @classmethod
    def from_pretrained(cls, name: PathLike, revision: str | None = None, **settings: Any) -> Self:
        """Load what ``save_pretrained`` wrote, from a folder or the Hub. ``settings`` replace the stored ones."""
        folder = pretrained.find_folder(name, revision)
        speaker = cls(**pretrained.read_card(folder).settings | settings)
        speaker.load_weights(folder)
        return speaker.eval()

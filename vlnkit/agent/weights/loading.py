"""Start a follower from existing weights, and account for every tensor on both sides."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from vlnkit.agent.weights.duet_names import KINDS, State, convert, duet_state, flat_state
from vlnkit.errors import InputError, MissingFileError, some
from vlnkit.training.checkpoints import read_weights
from vlnkit.training.folders import is_hub_name
from vlnkit.training.stored import check_shapes, every_tensor
from vlnkit.utils.hugging_face import load_pretrained
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike

PRETRAINING = ("masked_words.", "masked_regions.")
OBJECTS = ("policy.object_head.", "view_encoder.object_projection.")
CONTRAST = "contrast."
INPUT_LAYERS = (
    CONTRAST,
    "view_encoder.view_projection.",
    "view_encoder.object_projection.",
    "text_encoder.projection.",
)
TEXT_MODEL = "text_encoder.model."
BARE_NAME = re.compile(r"bert-[\w-]+")  # BERT is older than owners on the Hub
FROM_BERT = re.compile(r"text_encoder\.")
FROM_LXMERT = re.compile(r"text_encoder\.|policy\.\w+_branch\.(cross|layers)\.")


@dataclass(frozen=True)
class Weights:
    """Tensors under vlnkit's names.

    Attributes:
        source: Where they came from.
        description: What they are.
        covers: The part of a follower that a language model must fill. None for a whole follower.
    """

    source: str
    description: str
    state: State
    covers: re.Pattern[str] | None = None

    @classmethod
    def read(cls, source: PathLike) -> Self:
        """Read a file of DUET, ScaleVLN, LXMERT or BERT, or the last two from a folder or the Hub."""
        path = Path(source).expanduser()
        on_the_hub = is_hub_name(source) or (BARE_NAME.fullmatch(str(source)) and not path.exists())
        if on_the_hub or (path / "config.json").is_file():
            return cls.of_checkpoint(_pretrained_state(str(source)), source)
        if not path.exists():
            raise MissingFileError(
                f"There is no checkpoint file at {str(source)!r}. Name another with --init_from; "
                "a fine-tuning recipe's own default is what its pretraining recipe writes."
            )
        return cls.of_checkpoint(read_weights(source), source)

    @classmethod
    def of_checkpoint(cls, checkpoint: dict[str, Any], source: PathLike) -> Self:
        """Recognise what a file holds."""
        name = str(source)
        if state := duet_state(checkpoint):
            stage = "fine-tuned" if "vln_bert" in checkpoint else "pretraining"
            return cls(name, f"a {stage} checkpoint of DUET", convert(state, source))
        state = flat_state(checkpoint)
        if KINDS not in state:
            raise InputError(f"{source} holds no follower, LXMERT or BERT. Its entries are {some(checkpoint)}.")
        crossing = {key: tensor for key, tensor in state.items() if key.startswith("encoder.x_layers.")}
        if not crossing:
            return cls(name, "BERT", convert(state, source), FROM_BERT)
        for branch in ("global_encoder", "local_encoder"):  # both branches start from LXMERT's cross layers
            state |= {f"{branch}.{key}": tensor for key, tensor in crossing.items()}
        used = {key: tensor for key, tensor in state.items() if not key.startswith("encoder.") or ".layer." in key}
        return cls(name, "LXMERT", convert(used, source), FROM_LXMERT)

    def with_text_model(self, agent: nn.Module) -> Self:
        """Add the pretrained text model that the agent has just loaded, where it trains now but was frozen before."""
        pretrained = {key: tensor for key, tensor in agent.state_dict().items() if key.startswith(TEXT_MODEL)}
        return replace(self, state=pretrained | self.state)

    def misfit_inputs(self, agent: nn.Module) -> set[str]:
        """Name the tensors of the input layers that were made for features of another width than the agent's."""
        shapes = {key: tensor.shape for key, tensor in agent.state_dict().items()}
        misfits = [key for key, tensor in self.state.items() if shapes.get(key, tensor.shape) != tensor.shape]
        layers = tuple(layer for layer in INPUT_LAYERS if any(key.startswith(layer) for key in misfits))
        return {key for key in self.state if key.startswith(layers)}

    def load_into(
        self, agent: nn.Module, stock_keys: Collection[str], replaced: tuple[str, ...], complete: bool = False
    ) -> None:
        """Copy the tensors into an agent, and say what was copied.

        Args:
            agent: The follower.
            stock_keys: Its tensors that are vlnkit's own. A subclass's others may be missing here.
            replaced: The prefixes of the parts that a subclass built, for which other tensors may be here.
            complete: Refuse to leave anything random that a rollout uses.
        """
        expected = agent.state_dict()
        places = every_tensor(agent) | expected
        check_shapes(self.state, places, self.source)
        missing = [key for key in expected if key not in self.state]
        unused = [key for key in self.state if key not in places]
        if self.covers:
            needed = [key for key in missing if key in stock_keys and self.covers.match(key)]
        else:
            absent = tuple(part for part in (CONTRAST, *OBJECTS) if not any(key.startswith(part) for key in self.state))
            needed = [key for key in missing if key in stock_keys and not key.startswith(absent)]
            dropped = tuple(part for part in OBJECTS if not any(key.startswith(part) for key in expected))
            dropped += (CONTRAST,) if _contrast_is_identity(self.state) else ()
            if unknown := [key for key in unused if not key.startswith(PRETRAINING + dropped + replaced)]:
                raise InputError(
                    f"The model has no place for {some(unknown)} in {self.source}. "
                    "Use the class and the settings that the weights were trained with."
                )
        if complete:
            harmless = (*PRETRAINING, *([] if CONTRAST in replaced else [CONTRAST]))
            needed += [key for key in missing if key not in needed and not key.startswith(harmless)]
        if needed or len(missing) == len(expected):
            raise InputError(
                f"{self.source}, {self.description}, lacks {some(needed or missing)}. "
                "It is incomplete, or from a model with other parts."
            )
        agent.load_state_dict({key: self.state[key] for key in places if key in self.state}, strict=False)
        report = f"Loaded {len(expected) - len(missing)} tensors from {self.source}, {self.description}."
        report += f" Left as initialised: {_parts(missing)}." if missing else ""
        say(report + (f" Not used: {_parts(unused)}." if unused else ""))


def _contrast_is_identity(state: State) -> bool:
    weight, bias = state.get(f"{CONTRAST}weight"), state.get(f"{CONTRAST}bias")
    return weight is not None and bias is not None and weight.equal(torch.eye(len(weight))) and not bias.any()


def _pretrained_state(name: str) -> State:
    """Give the tensors that are really in a BERT's or LXMERT's files, and none that loading made up."""
    from transformers import AutoModelForPreTraining

    model, report = load_pretrained(AutoModelForPreTraining, name, output_loading_info=True)
    return {key: tensor for key, tensor in model.state_dict().items() if key not in report["missing_keys"]}


def _parts(keys: Iterable[str]) -> str:
    """Name the parts to which tensors belong."""
    parts = (match[0] for key in keys if (match := re.match(r"(policy\.(\w+_branch\.)?|text_encoder\.)?[^.]*", key)))
    return some(dict.fromkeys(parts), shown=12)

"""Text encoders. Each owns its tokenizer, and turns instructions into states ``[batch, tokens, H]`` and a mask."""

import hashlib
import math
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.network.frozen_states import FrozenStates
from vlnkit.agent.network.layers import Encoder, LayerShape, initialise
from vlnkit.agent.network.text_model import cached_commit, folder_of, known, read_in_fixed_shapes
from vlnkit.agent.speed.compiling import on_host
from vlnkit.agent.speed.cuda_graphs import autocast_dtype, run_encoder
from vlnkit.agent.speed.packing import Packing, lengths_to_mask, to_tensor, with_rounded_count
from vlnkit.errors import InputError
from vlnkit.training.dropout import Dropout
from vlnkit.utils.cache import digest
from vlnkit.utils.hugging_face import absolute_name, load_model, load_tokenizer, tokenizer_digest, weights_digest
from vlnkit.world.episode import Instruction

BERT = "google-bert/bert-base-uncased"  # the vocabulary of the token ids in annotation files
BERT_MASK, BERT_DIGEST = 103, "91bbe9b5ae8211c2"
MOST_TOKENS = 10_000


class Vocabulary:
    """Turns instructions into token ids. A file's own ids are used only where it has no text.

    Args:
        name: The tokenizer, by its Hub name or folder. It is loaded when it is first needed.
        longest: Where instructions are cut. By default they are read whole.
        revision: Its commit on the Hub.
        setting: The agent's argument that named it, for messages.
    """

    def __init__(
        self, name: str, longest: int | None = None, revision: str | None = None, setting: str = "tokenizer"
    ) -> None:
        self.name, self.longest, self.revision, self.setting = name, longest, revision, setting

    @cached_property
    def tokenizer(self) -> Any:
        """The Hugging Face tokenizer."""
        return load_tokenizer(self.name, cached_commit(self.name, self.revision), self.setting)

    @cached_property
    def digest(self) -> str:
        """What the vocabulary is known by. BERT's is known without a download."""
        is_bert = self.name in (BERT, BERT.partition("/")[2]) and not Path(self.name).is_dir()
        return BERT_DIGEST if is_bert else self.facts["digest"]

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The tokenizer's digest, size and longest input, for which it is loaded only once on this machine."""

        def find_out() -> dict[str, Any]:
            tokenizer = self.tokenizer
            return {
                "digest": tokenizer_digest(tokenizer),
                "size": len(tokenizer),
                "window": min(tokenizer.model_max_length, MOST_TOKENS),
            }

        return known("tokenizer", self.name, self.revision, find_out)

    @property
    def mask_id(self) -> int:
        """The id of [MASK]."""
        return BERT_MASK if self.digest == BERT_DIGEST else self.tokenizer.mask_token_id

    def encode(self, instruction: Instruction) -> tuple[int, ...]:
        """Give an instruction's ids, with the tokenizer's special tokens."""
        text, ids = instruction.text or "", instruction.token_ids
        if text.strip() or not ids:
            ids = self._tokenize(text)
        elif self.digest != BERT_DIGEST:
            ids = self._tokenize(self._bert.tokenizer.decode(list(ids), skip_special_tokens=True))
        if self.longest and len(ids) > self.longest:
            warnings.warn(
                f"Some instructions are cut at max_tokens={self.longest}. Set it to null to read them whole.",
                stacklevel=1,
            )
            ids = ids[: self.longest]
        if len(ids) > MOST_TOKENS:
            raise InputError(f"The instruction {text[:40]!r}... has {len(ids):,} tokens. The limit is {MOST_TOKENS:,}.")
        return ids

    def windows(self, ids: Sequence[int], size: int) -> list[tuple[int, ...]]:
        """Split ids evenly into as few parts of at most ``size`` as possible, each with its own special tokens."""
        if len(ids) <= size:
            return [tuple(ids)]
        marked = self.tokenizer("a", return_special_tokens_mask=True)
        before, after = marked["special_tokens_mask"].index(0), marked["special_tokens_mask"][::-1].index(0)
        opening, closing = marked["input_ids"][:before], marked["input_ids"][len(marked["input_ids"]) - after :]
        words = list(ids[before:])
        if words[len(words) - after :] == closing:  # ids that were cut have none
            del words[len(words) - after :]
        parts = np.array_split(words, math.ceil(len(words) / (size - before - after)))
        return [(*opening, *part.tolist(), *closing) for part in parts]

    def _tokenize(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer(text, verbose=False)["input_ids"])

    @cached_property
    def _bert(self) -> "Vocabulary":
        return Vocabulary(BERT)


def stock_text_encoder(shape: LayerShape, settings: Any) -> nn.Module:
    """Make the text encoder that an agent's settings ask for, and record in them exactly what was loaded."""
    for name in ("text_model", "tokenizer"):
        settings[name] = settings[name] and absolute_name(settings[name])
    if settings.max_tokens is not None and settings.max_tokens < 1:
        raise InputError("max_tokens must be at least 1, or null to read instructions whole.")
    model, revision = settings.text_model, settings.get("text_model_revision")
    if model and not settings.tokenizer:
        vocabulary = Vocabulary(model, settings.max_tokens, revision, "text_model")
    else:
        vocabulary = Vocabulary(settings.tokenizer or BERT, settings.max_tokens)
    if not model:
        return TextEncoder(shape, settings.text_layers, vocabulary, settings.vocab_size, settings.text_positions)
    options = (settings.freeze_text_model, settings.text_positions, settings.text_dropout, revision)
    encoder = PretrainedTextEncoder(shape, settings.text_layers, vocabulary, model, *options)
    settings.text_model_revision = encoder.revision
    return encoder


def token_positions(mask: np.ndarray, positions: int) -> np.ndarray:
    """Number the real tokens of each row. In a row that is longer than ``positions``, neighbours share one."""
    rows, places = mask.nonzero()
    return places * positions // np.maximum(mask.sum(axis=1), positions)[rows]


class TextEncoder(nn.Module):
    """A BERT that trains with the agent."""

    def __init__(self, shape: LayerShape, layers: int, vocabulary: Vocabulary, size: int, positions: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.words, self.positions = nn.Embedding(size, shape.width), nn.Embedding(positions, shape.width)
        self.modality = nn.Parameter(torch.zeros(shape.width))
        self.norm, self.dropout = shape.norm(), Dropout(shape.dropout)
        self.encoder = Encoder(shape, layers)
        initialise(self)

    @on_host
    def forward(self, instructions: Sequence[Instruction]) -> tuple[Tensor, np.ndarray]:
        return self.encode_ids([self.vocabulary.encode(instruction) for instruction in instructions])

    def encode_ids(self, rows: Sequence[Sequence[int]]) -> tuple[Tensor, np.ndarray]:
        """Encode token ids."""
        device, ids = self.modality.device, np.concatenate(rows)
        if ids.max() >= self.words.num_embeddings or ids.min() < 0:
            raise InputError(
                f"An instruction has token ids up to {ids.max()}, but vocab_size is {self.words.num_embeddings}. "
                "Use the tokenizer that the model was built for."
            )
        mask = lengths_to_mask(np.array([len(row) for row in rows]))
        packing = Packing.of_mask(mask, device)
        places = token_positions(mask, self.positions.num_embeddings)
        tokens = self.words(to_tensor(ids, device)) + self.positions(to_tensor(places, device))
        return run_encoder(self.encoder, packing.pad(self.dropout(self.norm(tokens + self.modality))), packing), mask


class PretrainedTextEncoder(nn.Module):
    """Any Hugging Face encoder, followed by layers of the agent's own.

    An instruction that is longer than the encoder's positions is read in parts, which those layers see together.
    A frozen encoder's states are kept in the cache folder, and it is loaded only when some are missing there.

    Attributes:
        digest: What the encoder's published weights are known by.
        revision: Its commit on the Hub.
    """

    def __init__(
        self,
        shape: LayerShape,
        layers: int,
        vocabulary: Vocabulary,
        name: str,
        frozen: bool,
        positions: int,
        state_dropout: float = 0.0,
        revision: str | None = None,
    ) -> None:
        super().__init__()
        self.vocabulary, self.frozen, self.name, self.revision = vocabulary, frozen, name, revision
        tokenizer = vocabulary.facts  # first, since a tokenizer fails sooner than weights load
        facts = known("text-model", name, revision, self._facts)
        if tokenizer["size"] > facts["words"]:
            raise InputError(f"The tokenizer {vocabulary.name} has more tokens than {name}. Use that model's own.")
        self.window, self.digest = min(tokenizer["window"], facts["positions"]), facts["digest"]
        self.revision = cached_commit(name, revision)
        self.state_dropout = Dropout(state_dropout)
        self.projection = shape.projection(facts["width"])
        self.positions = nn.Embedding(positions, shape.width)
        self.dropout, self.encoder = Dropout(shape.dropout), Encoder(shape, layers)
        initialise(self)
        if not frozen:
            self._modules["model"] = self.model
        self._states: dict[Any, FrozenStates] = {}
        self.register_load_state_dict_pre_hook(PretrainedTextEncoder.meet_weights)
        self.train()

    @cached_property
    def model(self) -> Any:
        """The Hugging Face encoder. It is a submodule only where it is not ``as_published``."""
        from transformers import AutoModel

        revision = cached_commit(self.name, self.revision)
        # This may happen in the middle of a step, whose random numbers must not depend on what the cache held.
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            model = load_model(AutoModel, self.name, setting="text_model", revision=revision, dtype=torch.float32)
        return (model.get_encoder() if model.config.is_encoder_decoder else model).requires_grad_(not self.frozen)

    @property
    def as_published(self) -> bool:
        """Whether the encoder is frozen at its published weights, which ``state_dict`` then leaves out."""
        return "model" not in self._modules

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if not self.as_published:
            self.model.train(mode and not self.frozen)
        return self

    @on_host
    def forward(self, instructions: Sequence[Instruction]) -> tuple[Tensor, np.ndarray]:
        device = self.positions.weight.device
        if self.frozen:
            if self.vocabulary.longest:  # a cut is announced also where the states are cached
                self._windows(instructions)
            rows = self._frozen_states().get(instructions, self._read_frozen)
            states, lengths = to_tensor(np.concatenate(rows), device), np.array([len(row) for row in rows])
        else:
            states, lengths = self._read(instructions)
        mask = lengths_to_mask(lengths)
        packing = Packing.of_mask(mask, device)
        states = self.state_dropout(states.to(autocast_dtype(device) or torch.float32))
        tokens = self.projection(with_rounded_count(states))[: len(states)]
        tokens = tokens + self.positions(to_tensor(token_positions(mask, self.positions.num_embeddings), device))
        return run_encoder(self.encoder, packing.pad(self.dropout(tokens)), packing), mask

    def read_ahead(self, instructions: Sequence[Instruction], later: Iterable[Instruction]) -> None:
        """If a frozen encoder has yet to read some of ``instructions``, let it read some ``later`` ones with them."""
        if self.frozen:
            self._frozen_states().fill(instructions, later, self._read_frozen)

    def meet_weights(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Take the published weights out of a state that is about to be loaded, or else make a place for its own."""
        prefix = f"{prefix}model."
        if not (given := [key for key in state if key.startswith(prefix)]):
            return
        self._states.clear()
        if not self.as_published:
            return
        own = self.model.state_dict(prefix=prefix)
        if all(key in own and (".pooler." in key or state[key].cpu().equal(own[key].cpu())) for key in given):
            for key in given:
                del state[key]
        else:
            self._modules["model"] = self.model.to(self.positions.weight.device)
            state.update(own | state)

    def _facts(self) -> dict[str, Any]:
        model = self.model
        # Files may lack the pooler, which is then random, and is never used.
        weights = (value for key, value in model.named_parameters() if not key.startswith("pooler."))
        return {
            "digest": weights_digest(weights),
            "width": model.config.hidden_size,
            "words": model.get_input_embeddings().num_embeddings,
            "positions": getattr(model.config, "max_position_embeddings", MOST_TOKENS),
        }

    def _frozen_states(self) -> FrozenStates:
        device, vocabulary = self.positions.weight.device, self.vocabulary
        if (precision := (device.type, autocast_dtype(device))) not in self._states:
            folders = folder_of(self.name, self.revision), folder_of(vocabulary.name, vocabulary.revision)
            replaced = hashlib.sha256()
            for weight in () if self.as_published else self.model.parameters():
                replaced.update(weight.detach().cpu().numpy().tobytes())
            files = [folder and digest(folder) for folder in folders]
            decisive = files, self.digest, vocabulary.digest, replaced.digest(), vocabulary.longest, precision
            self._states[precision] = FrozenStates(decisive)
        return self._states[precision]

    def _windows(self, instructions: Sequence[Instruction]) -> list[list[tuple[int, ...]]]:
        return [self.vocabulary.windows(self.vocabulary.encode(each), self.window) for each in instructions]

    def _read(self, instructions: Sequence[Instruction]) -> tuple[Tensor, np.ndarray]:
        """Give the Hugging Face model's states, packed, and each instruction's length."""
        device, parts = self.positions.weight.device, self._windows(instructions)
        rows = [row for windows in parts for row in windows]
        mask = lengths_to_mask(np.array([len(row) for row in rows]))
        packing = Packing.of_mask(mask, device)
        ids = packing.pad(to_tensor(np.concatenate(rows), device))
        states = packing.pack(self.model(input_ids=ids, attention_mask=to_tensor(mask, device))[0])
        return states, np.array([sum(map(len, windows)) for windows in parts])

    @torch.no_grad()
    def _read_frozen(self, instructions: Sequence[Instruction]) -> list[np.ndarray]:
        parts = self._windows(instructions)
        with torch.inference_mode(False):
            model = self.model.to(self.positions.weight.device)
        states = iter(read_in_fixed_shapes(model, [row for windows in parts for row in windows], self.window))
        return [np.concatenate([next(states) for _ in windows]) for windows in parts]

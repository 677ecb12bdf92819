"""Text encoders. Each owns its tokenizer, and turns instructions into states ``[batch, tokens, H]`` and a mask."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.network.frozen_states import FrozenStates
from vlnkit.agent.network.layers import Encoder, LayerShape, initialise
from vlnkit.agent.speed.cuda_graphs import run_encoder
from vlnkit.agent.speed.packing import Packing, lengths_to_mask, to_tensor
from vlnkit.errors import InputError
from vlnkit.training.dropout import Dropout
from vlnkit.utils.hugging_face import load_model, load_pretrained
from vlnkit.world.episode import Instruction

BERT = "google-bert/bert-base-uncased"  # the vocabulary of the token ids in annotation files
BERT_MASK = 103


class Vocabulary:
    """Turns instructions into token ids. The tokenizer is loaded only when a file's own ids will not do."""

    def __init__(self, name: str, longest: int) -> None:
        self.name, self.longest = name, longest
        self.is_bert = name in (BERT, BERT.partition("/")[2])

    @cached_property
    def tokenizer(self) -> Any:
        """The Hugging Face tokenizer."""
        from transformers import AutoTokenizer

        return load_pretrained(AutoTokenizer, self.name)

    @property
    def mask_id(self) -> int:
        """The id of [MASK]."""
        return BERT_MASK if self.is_bert else self.tokenizer.mask_token_id

    def encode(self, instruction: Instruction) -> tuple[int, ...]:
        """Give at most ``longest`` ids."""
        ids = instruction.token_ids if self.is_bert else None
        if ids is None:
            text = instruction.text
            if text is None:
                text = self._bert.tokenizer.decode(list(instruction.token_ids or ()), skip_special_tokens=True)
            ids = tuple(self.tokenizer(text, verbose=False)["input_ids"])
        if len(ids) > self.longest:
            warnings.warn(
                f"Some instructions are cut at max_tokens={self.longest}. Raise it to keep them.", stacklevel=1
            )
        return ids[: self.longest]

    @cached_property
    def _bert(self) -> "Vocabulary":
        return Vocabulary(BERT, self.longest)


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
        tokens = self.words(to_tensor(ids, device)) + self.positions(to_tensor(mask.nonzero()[1], device))
        return run_encoder(self.encoder, packing.pad(self.dropout(self.norm(tokens + self.modality))), packing), mask


class PretrainedTextEncoder(nn.Module):
    """Any Hugging Face encoder, followed by layers of the agent's own. A frozen one reads each instruction once."""

    def __init__(
        self,
        shape: LayerShape,
        layers: int,
        vocabulary: Vocabulary,
        name: str,
        frozen: bool,
        positions: int,
        state_dropout: float = 0.0,
    ) -> None:
        from transformers import AutoModel

        super().__init__()
        self.vocabulary, self.frozen = vocabulary, frozen
        model = load_model(AutoModel, name, dtype=torch.float32)
        self.state_dropout = Dropout(state_dropout)
        self.projection = shape.projection(model.config.hidden_size)
        self.positions = nn.Embedding(positions, shape.width)
        self.dropout, self.encoder = Dropout(shape.dropout), Encoder(shape, layers)
        initialise(self)
        self.model = (model.get_encoder() if model.config.is_encoder_decoder else model).requires_grad_(not frozen)
        self.states = FrozenStates()
        self.register_load_state_dict_post_hook(_forget_states)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.train(mode and not self.frozen)
        return self

    def forward(self, instructions: Sequence[Instruction]) -> tuple[Tensor, np.ndarray]:
        device = self.positions.weight.device
        if self.frozen:
            rows = self.states.get(instructions, self._read_frozen)
            states, lengths = to_tensor(np.concatenate(rows), device), np.array([len(row) for row in rows])
        else:
            states, lengths = self._read(instructions)
        mask = lengths_to_mask(lengths)
        packing = Packing.of_mask(mask, device)
        with torch.autocast(device.type, enabled=False):  # too small a product to compile for each count of tokens
            tokens = self.projection(self.state_dropout(states.float()))
        tokens = tokens + self.positions(to_tensor(mask.nonzero()[1], device))
        return run_encoder(self.encoder, packing.pad(self.dropout(tokens)), packing), mask

    def _read(self, instructions: Sequence[Instruction]) -> tuple[Tensor, np.ndarray]:
        """Give the Hugging Face model's states, packed, and each instruction's length."""
        device, rows = self.positions.weight.device, [self.vocabulary.encode(each) for each in instructions]
        lengths = np.array([len(row) for row in rows])
        mask = lengths_to_mask(lengths)
        packing = Packing.of_mask(mask, device)
        ids = packing.pad(to_tensor(np.concatenate(rows), device))
        return packing.pack(self.model(input_ids=ids, attention_mask=to_tensor(mask, device))[0]), lengths

    @torch.no_grad()
    def _read_frozen(self, instructions: Sequence[Instruction]) -> list[np.ndarray]:
        states, lengths = self._read(instructions)
        return np.split(states.half().cpu().numpy(), lengths.cumsum()[:-1])


def _forget_states(encoder: PretrainedTextEncoder, _: Any) -> None:
    encoder.states.forget()

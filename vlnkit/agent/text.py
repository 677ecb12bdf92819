"""Text encoders. Each owns its tokenizer, and turns instructions into states ``[batch, tokens, H]`` and a mask."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.layers import Dropout, Encoder, LayerShape, initialise
from vlnkit.agent.packing import Packing, lengths_to_mask, to_tensor
from vlnkit.errors import InputError
from vlnkit.hub import load_model, load_pretrained
from vlnkit.world.episode import Instruction

BERT = "google-bert/bert-base-uncased"  # the vocabulary of the token ids in annotation files
BERT_MASK = 103
BLOCK_TOKENS, CACHED_BLOCKS = 100_000, 20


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
            warnings.warn(f"Some instructions are cut at max_tokens={self.longest}.", stacklevel=1)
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
        return packing.pad(self.encoder(self.dropout(self.norm(tokens + self.modality)), packing)), mask


class PretrainedTextEncoder(nn.Module):
    """Any Hugging Face encoder, followed by layers of the agent's own. A frozen one reads each instruction once."""

    def __init__(
        self, shape: LayerShape, layers: int, vocabulary: Vocabulary, name: str, frozen: bool, positions: int
    ) -> None:
        from transformers import AutoModel

        super().__init__()
        self.vocabulary, self.frozen = vocabulary, frozen
        model = load_model(AutoModel, name, dtype=torch.float32)
        self.projection = shape.projection(model.config.hidden_size)
        self.positions = nn.Embedding(positions, shape.width)
        self.dropout, self.encoder = Dropout(shape.dropout), Encoder(shape, layers)
        initialise(self)
        self.model = (model.get_encoder() if model.config.is_encoder_decoder else model).requires_grad_(not frozen)
        self._states: dict[Instruction, np.ndarray] = {}
        self._free = np.empty((0, model.config.hidden_size), np.float16)
        self._blocks = 0
        self.register_load_state_dict_post_hook(_forget_states)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.train(mode and not self.frozen)
        return self

    def forward(self, instructions: Sequence[Instruction]) -> tuple[Tensor, np.ndarray]:
        device = self.positions.weight.device
        read = self._frozen_states if self.frozen else self.vocabulary.encode
        rows = [read(instruction) for instruction in instructions]
        mask = lengths_to_mask(np.array([len(row) for row in rows]))
        packing, states = Packing.of_mask(mask, device), to_tensor(np.concatenate(rows), device)
        if not self.frozen:
            states = packing.pack(self.model(input_ids=packing.pad(states), attention_mask=to_tensor(mask, device))[0])
        tokens = self.projection(states.float()) + self.positions(to_tensor(mask.nonzero()[1], device))
        return packing.pad(self.encoder(self.dropout(tokens), packing)), mask

    def _frozen_states(self, instruction: Instruction) -> np.ndarray:
        # One at a time, so that an instruction's states never depend on the batch in which it first came.
        if (states := self._states.get(instruction)) is None:
            ids = torch.tensor([self.vocabulary.encode(instruction)], device=self.positions.weight.device)
            with torch.no_grad():
                states = self.model(input_ids=ids)[0][0].half().cpu().numpy()
            self._remember(instruction, states)
        return states

    def _remember(self, instruction: Instruction, states: np.ndarray) -> None:
        # In large blocks: thousands of small arrays would fragment the heap, and slow every later allocation.
        if len(states) > len(self._free) and self._blocks < CACHED_BLOCKS:
            self._free, self._blocks = np.empty((BLOCK_TOKENS, states.shape[1]), np.float16), self._blocks + 1
        if len(states) <= len(self._free):
            self._states[instruction], self._free = np.split(self._free, [len(states)])
            self._states[instruction][:] = states


def _forget_states(encoder: PretrainedTextEncoder, _: Any) -> None:
    encoder._states, encoder._blocks = {}, 0

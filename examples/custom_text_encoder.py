"""Swap the text encoder: a bidirectional LSTM, as in the first VLN agents.

    cd examples && vlnkit fit --config r2r-captions --data.root DIR --model custom_text_encoder.LSTMAgent

For a Hugging Face encoder no subclass is needed: set `text_model`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from vlnkit import WPCLAgent
from vlnkit.agent.text import BERT, Vocabulary
from vlnkit.world import Instruction


class LSTMEncoder(nn.Module):
    """Turns instructions into states ``[episodes, tokens, width]``, and True for the real tokens."""

    def __init__(self, vocabulary: Vocabulary, vocab_size: int, width: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.embedding = nn.Embedding(vocab_size, width)
        self.lstm = nn.LSTM(width, width // 2, bidirectional=True)

    def forward(self, instructions: Sequence[Instruction]) -> tuple[Tensor, Tensor]:
        device = self.embedding.weight.device
        ids = [torch.tensor(self.vocabulary.encode(instruction), device=device) for instruction in instructions]
        words = rnn.pack_sequence([self.embedding(row) for row in ids], enforce_sorted=False)
        states, lengths = rnn.pad_packed_sequence(self.lstm(words)[0], batch_first=True)
        return states, torch.arange(states.shape[1]) < lengths[:, None]


class LSTMAgent(WPCLAgent):
    def build_text_encoder(self) -> nn.Module:
        given = self.hparams
        return LSTMEncoder(Vocabulary(given.tokenizer or BERT, given.max_tokens), given.vocab_size, given.hidden_size)

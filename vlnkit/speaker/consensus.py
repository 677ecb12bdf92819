"""Choose, among a path's sampled instructions, those that agree most with the rest (minimum Bayes risk decoding)."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from vlnkit.metrics.overlap import LENGTH_SIGMA, ORDERS, ngrams

COMMON_PHRASES = 2000  # rarer ones weigh so much alike that they need no entry
RARE = 4  # a phrase with no entry counts as this many times rarer than the rarest with one


def common_phrases(references: Sequence[Iterable[str]]) -> dict[str, float]:
    """Give the commonest phrases of one to four words, each with the share of items whose references have it."""
    counts = Counter(
        phrase
        for texts in references
        for phrase in dict.fromkeys(phrase for text in texts for order in _phrases(text) for phrase in order)
    )
    return {phrase: count / len(references) for phrase, count in counts.most_common(COMMON_PHRASES)}


class Consensus:
    """Measures agreement much as CIDEr does: shared phrases count by their rarity, and unequal lengths count against.

    Args:
        shares: From ``common_phrases``. If it is empty, all phrases weigh the same.
    """

    def __init__(self, shares: Mapping[str, float]) -> None:
        self.weights = {phrase: -math.log(share) for phrase, share in shares.items()}
        self.rare = max(self.weights.values(), default=0) + math.log(RARE)

    def agreement(self, texts: Sequence[str]) -> np.ndarray:
        """Give each text's mean similarity to the others, from 0 to 1."""
        similarity = np.zeros((len(texts), len(texts)), np.float32)
        orders = list(zip(*map(_phrases, texts), strict=True))
        for phrases in orders:
            columns: dict[str, int] = {}
            used = [columns.setdefault(phrase, len(columns)) for each in phrases for phrase in each]
            times = np.zeros((len(texts), len(columns)), np.float32)
            np.add.at(times, (np.arange(len(texts)).repeat([len(each) for each in phrases]), np.array(used, int)), 1)
            weights = np.array([self.weights.get(phrase, self.rare) for phrase in columns], np.float32)
            scales = weights / np.linalg.norm(times * weights, axis=1, keepdims=True).clip(min=1e-9)
            similarity += (times.clip(max=1) * scales) @ (times * scales).T  # saying a phrase again earns nothing
        lengths = np.array([len(words) for words in orders[0]])
        similarity *= np.exp((lengths[:, None] - lengths) ** 2 / (-2 * LENGTH_SIGMA**2))
        np.fill_diagonal(similarity, 0)
        return similarity.sum(axis=1) / (ORDERS * max(1, len(texts) - 1))

    def choose(self, texts: Sequence[str], count: int) -> list[str]:
        """Give the ``count`` texts that agree most. One comes twice only if too few differ."""
        ranked = [texts[row] for row in np.argsort(-self.agreement(texts), kind="stable")]
        return [*dict.fromkeys(ranked), *ranked][:count]


def _phrases(text: str) -> list[list[str]]:
    words = re.findall(r"\w+", text.lower())
    return [ngrams(words, order) for order in range(1, ORDERS + 1)]

"""Choose, among a path's sampled instructions, those that agree most with the rest (minimum Bayes risk decoding)."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from vlnkit.files.sentences import lower_words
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
        sentences = [lower_words(text) for text in texts]
        lengths = np.array([len(words) for words in sentences])
        # Texts of one length are penalised alike, so each is compared with their sum, and not with every one.
        sizes, size = np.unique(lengths, return_inverse=True)
        penalties = np.exp((sizes[:, None] - sizes) ** 2 / (-2 * LENGTH_SIGMA**2))
        total = np.zeros(len(texts))
        for text, phrase, weights in self._occurrences(sentences):
            entries, times = np.unique(text * len(weights) + phrase, return_counts=True)
            text, phrase = np.divmod(entries, len(weights))
            once = weights[phrase]  # saying a phrase again earns nothing
            once = once / np.sqrt(np.bincount(text, (times * once) ** 2)).clip(min=1e-9)[text]
            sums = np.bincount(size[text] * len(weights) + phrase, times * once, len(sizes) * len(weights))
            others = (penalties @ sums.reshape(len(sizes), -1))[size[text], phrase] - times * once
            total += np.bincount(text, once * others, len(texts))
        return total.round(9) / (ORDERS * max(1, len(texts) - 1))  # so that rounding errors break no tie

    def _occurrences(self, sentences: list[list[str]]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Give, for each length of phrase, each occurrence's text and phrase by number, and each phrase's weight."""
        words, lengths = [*chain(*sentences)], [len(words) for words in sentences]
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        word, text = np.fromiter(map(numbers.__getitem__, words), int), np.arange(len(lengths)).repeat(lengths)
        ends, starts, phrase = np.cumsum(lengths)[text], np.arange(len(words)), np.zeros_like(word)
        for order in range(1, min(ORDERS, max(lengths)) + 1):
            fits = starts + order <= ends[starts]
            starts = starts[fits]
            distinct, phrase = np.unique(phrase[fits] * len(numbers) + word[starts + order - 1], return_inverse=True)
            examples = np.empty_like(distinct)
            examples[phrase] = starts
            weights = [self.weights.get(" ".join(words[at : at + order]), self.rare) for at in examples.tolist()]
            yield text[starts], phrase, np.array(weights)

    def choose(self, texts: Sequence[str], count: int) -> list[str]:
        """Give the ``count`` texts that agree most. One comes twice only if too few differ."""
        ranked = [texts[row] for row in np.argsort(-self.agreement(texts), kind="stable")]
        return [*dict.fromkeys(ranked), *ranked][:count]


def _phrases(text: str) -> list[list[str]]:
    words = lower_words(text)
    return [ngrams(words, order) for order in range(1, ORDERS + 1)]

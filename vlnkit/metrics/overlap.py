"""BLEU, ROUGE-L and CIDEr-D of tokenised sentences, with pycocoevalcap's values, a whole corpus at a time."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

import numpy as np

ORDERS = 4
LENGTH_SIGMA = 6.0  # of CIDEr-D's penalty on a difference in length
RECALL_WEIGHT = 1.2**2  # ROUGE-L's beta, squared
TINY, SMALL = 1e-15, 1e-9  # what pycocoevalcap adds above and below each of BLEU's fractions


def ngrams(words: Sequence[str], order: int) -> list[str]:
    """Give one sentence's runs of ``order`` words."""
    return [" ".join(words[first : first + order]) for first in range(len(words) - order + 1)]


class _Grams(NamedTuple):
    """The n-grams of one order: an entry for each distinct one in each text, the sentences' entries first.

    Attributes:
        documents: In how many items' references each entry's n-gram occurs.
        shared: The entries of a sentence and of one of its references that have the same n-gram, ``[2, matches]``.
    """

    text: np.ndarray
    times: np.ndarray
    documents: np.ndarray
    shared: np.ndarray


class Corpus:
    """Sentences, each with at least one reference. All are tokens joined by single spaces."""

    def __init__(self, sentences: Sequence[str], references: Sequence[Sequence[str]]) -> None:
        self.sentences, self.references, self.size = sentences, references, len(sentences)
        texts = [text.split() for text in chain(sentences, *references)]
        numbers: dict[str, int] = defaultdict(count().__next__)
        self._words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(texts)), np.int64)
        self._lengths = np.array([len(text) for text in texts])
        self._reference_counts = np.array([len(group) for group in references])
        items = np.arange(self.size)
        self._item = np.concatenate([items, items.repeat(self._reference_counts)])  # of each text

    def bleu(self) -> list[float]:
        """Give the corpus's BLEU-1 to BLEU-4 (Papineni et al., 2002)."""
        written, expected = np.split(self._lengths, [self.size])
        owner = self._item[self.size :]
        by_closeness = np.lexsort((expected, np.abs(expected - written[owner]), owner))
        closest = expected[by_closeness[self._reference_counts.cumsum() - self._reference_counts]]
        ratio = (written.sum() + TINY) / (closest.sum() + SMALL)
        precisions = []
        for skipped, grams in enumerate(self._grams):
            clipped = np.zeros_like(grams.times)
            np.maximum.at(clipped, grams.shared[0], grams.times[grams.shared].min(axis=0))
            precisions.append((clipped.sum() + TINY) / ((written - skipped).clip(min=0).sum() + SMALL))
        return (np.cumprod(precisions) ** (1 / np.arange(1, ORDERS + 1)) * np.exp(min(0, 1 - 1 / ratio))).tolist()

    def cider(self) -> np.ndarray:
        """Give each sentence's CIDEr-D (Vedantam et al., 2015), with the rarities of this corpus's references."""
        texts = len(self._item)
        similarity = np.zeros(texts)  # of each reference to its sentence
        for grams in self._grams:
            weights = grams.times * (np.log(self.size) - np.log(grams.documents.clip(min=1)))
            norms = np.sqrt(np.bincount(grams.text, weights**2, texts))
            ours, theirs = weights[grams.shared]
            products = np.bincount(grams.text[grams.shared[1]], np.minimum(ours, theirs) * theirs, texts)
            scale = norms * norms[self._item]
            similarity += products / np.where(scale > 0, scale, 1)
        pairs = (self._lengths - 1).clip(min=0)  # pycocoevalcap measures length in word pairs
        similarity *= np.exp((pairs - pairs[self._item]) ** 2 / (-2 * LENGTH_SIGMA**2))
        return 10 * np.bincount(self._item, similarity) / (ORDERS * self._reference_counts)

    def rouge_l(self) -> np.ndarray:
        """Give each sentence's ROUGE-L (Lin, 2004), from its best precision and its best recall."""
        scores = []
        for sentence, references in zip(self.sentences, self.references, strict=True):
            words, others = sentence.split(" "), [reference.split(" ") for reference in references]
            common = _longest_common_subsequences(words, others)
            precision = max(common) / len(words)
            recall = max(length / len(other) for length, other in zip(common, others, strict=True))
            scores.append(recall and (1 + RECALL_WEIGHT) * precision * recall / (recall + RECALL_WEIGHT * precision))
        return np.array(scores)

    @cached_property
    def _grams(self) -> list[_Grams]:
        words, orders = self._words, []
        text = np.arange(len(self._lengths)).repeat(self._lengths)
        ends, starts, gram = self._lengths.cumsum()[text], np.arange(len(words)), words
        span = len(words) + 1  # above every number of a word or an n-gram, so that a pair of numbers makes one key
        for extra in range(ORDERS):
            if extra:
                fits = starts + extra < ends[starts]
                starts = starts[fits]
                gram = np.unique(gram[fits] * span + words[starts + extra], return_inverse=True)[1]
            keys, times = np.unique(text[starts] * span + gram, return_counts=True)
            owner, which = np.divmod(keys, span)
            split = np.searchsorted(owner, self.size)
            sought = self._item[owner[split:]] * span + which[split:]  # the key that a reference's n-gram would have
            ours = np.searchsorted(keys[:split], sought)
            found = np.flatnonzero(np.append(keys[:split], -1)[ours] == sought)
            in_order = np.sort(sought)
            documents = np.bincount(in_order[np.diff(in_order, prepend=-1) > 0] % span, minlength=span)
            orders.append(_Grams(owner, times, documents[which], np.stack([ours[found], found + split])))
        return orders


def _longest_common_subsequences(words: Sequence[str], others: Sequence[Sequence[str]]) -> list[int]:
    """Give the length for each of ``others``. A row of the usual table is one integer, with a 0 bit where it rises."""
    places: dict[str, int] = {}
    for place, word in enumerate(words):
        places[word] = places.get(word, 0) | 1 << place
    full, lengths = (1 << len(words)) - 1, []
    for other in others:
        row = full
        for mask in filter(None, map(places.get, other)):
            matched = row & mask
            row = (row + matched) | (row - matched)
        lengths.append(len(words) - (row & full).bit_count())
    return lengths

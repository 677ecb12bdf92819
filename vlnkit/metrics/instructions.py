"""Scores for generated instructions, over a whole corpus."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal

from vlnkit.errors import InputError, some
from vlnkit.metrics.overlap import Corpus, ngrams
from vlnkit.metrics.tokenizer import tokenize
from vlnkit.world.episode import Item

METRICS = ("bleu", "meteor", "rouge_l", "cider", "spice")
DEFAULT_METRICS = ("bleu", "rouge_l", "cider")
Grouping = Literal["item", "path"]


def score_instructions(
    sentences: Sequence[str], references: Sequence[Sequence[str]], metrics: Collection[str] = DEFAULT_METRICS
) -> dict[str, float]:
    """Score raw sentences against their raw references, on pycocoevalcap's scale (CIDEr up to 10, the rest to 1)."""
    corpus = tokenized_corpus(sentences, references, metrics)
    scores: dict[str, float] = {}
    if "bleu" in metrics:
        scores |= {f"bleu_{order}": value for order, value in enumerate(corpus.bleu(), start=1)}
    if "meteor" in metrics:
        scores["meteor"] = _with_java("meteor", corpus)
    if "rouge_l" in metrics:
        scores["rouge_l"] = float(corpus.rouge_l().mean())
    if "cider" in metrics:
        scores["cider"] = float(corpus.cider().mean())
    if "spice" in metrics:
        scores["spice"] = _with_java("spice", corpus)
    return scores


def tokenized_corpus(sentences: Sequence[str], references: Sequence[Sequence[str]], metrics: Collection[str]) -> Corpus:
    """Tokenise raw sentences and references, unless ``metrics`` cannot score them."""
    if unknown := set(metrics) - set(METRICS):
        raise InputError(f"Unknown metrics: {some(sorted(unknown))}. Choose from {', '.join(METRICS)}.")
    if not references or not all(references) or len(sentences) != len(references):
        raise InputError("Every sentence needs at least one reference instruction to be scored against.")
    if "cider" in metrics and len(sentences) < 2:
        raise InputError(
            "CIDEr needs a corpus: it weighs n-grams by how rare they are across items, so a single item always "
            "scores 0. Score several items together, or leave cider out of the metrics."
        )
    return Corpus(list(map(tokenize, sentences)), [list(map(tokenize, texts)) for texts in references])


def _with_java(name: str, corpus: Corpus) -> float:
    from vlnkit.metrics import java

    written = {row: [sentence] for row, sentence in enumerate(corpus.sentences)}
    return float(getattr(java, name)(dict(enumerate(corpus.references)), written))


def check_metrics(metrics: Collection[str]) -> None:
    """Score two sentences, so that a metric that cannot run here fails before a long run and not after it."""
    score_instructions(["go left", "go right"], [["turn left"], ["turn right"]], metrics)


def diversity(sentences: Sequence[str]) -> dict[str, float]:
    """Give the shares of distinct sentences, words and word pairs. They fall when a generator collapses."""
    words = [tuple(tokenize(sentence).split()) for sentence in sentences]
    shares = {"unique": len(set(words)) / len(words)}
    for order in (1, 2):
        grams = [gram for sentence in words for gram in ngrams(sentence, order)]
        shares[f"distinct_{order}"] = len(set(grams)) / max(1, len(grams))
    return shares


def group_references(items: Sequence[Item], by: Grouping = "item") -> dict[str, list[str]]:
    """Give each item's references: its own, or those of every item on its path."""
    groups: dict[str, list[str]] = defaultdict(list)
    for item in items:
        groups[item.id if by == "item" else item.path_id] += item.references
    return {item.id: groups[item.id if by == "item" else item.path_id] for item in items}

"""Read the names out of what a language model wrote when asked for a list of objects."""

import re
import unicodedata

from vlnkit.files.features.lists import normalize_name

MOST_WORDS = 4  # anything longer is a remark

MARKER = re.compile(r"^[ \t]*(?:[-*\N{BULLET}\N{EN DASH}]|\d+[.)])|(?<=\s)\d+[.)](?= \S)", re.MULTILINE)
ASIDE = re.compile(r"\([^()]*(?:\)|$)|\*\*|`")
SEPARATOR = re.compile(r"[,;&\N{IDEOGRAPHIC COMMA}]|\b(?:and|or|with|as well as|including|such as)\b")
FINISHED = re.compile(r"(?:.*(?:[,;.:\n]|\band\b))?", re.DOTALL)
LEAD_IN = re.compile(r".*?\b(?:is|are|there's|sees?|contains?|includes?|shows|features|depicts|displays|has)\b")
MORE = re.compile(r"\b(?:there is|there are|there's|also)\b")
REFUSAL = re.compile(
    r"\b(?:sorry|apologi[sz]e|cannot|can't|unable|not|don't|doesn't|no|none|nothing|n/a|too|as an ai)\b"
)
WHERE = re.compile(
    r"\s(?:on|in|at|by|near|next|under|above|behind|beside|against|that|which|is|are|visible|placed"
    r"|[-\N{EN DASH}\N{EM DASH}])(?:\s.*|$)"
)
COUNT = re.compile(
    r"^\W*(?:(?:an?|also|\d+|one|two|three|four|five|six|few|several|many|multiple|various|(?:pair|couple|set) of)\s+)+"
)
CHATTER = re.compile(
    r"\b(?:i|you|me|it|they|this|these|here|there|sure|certainly|course|okay|yes|please|additionally|however"
    r"|unfortunately|etc|others?|following|list|objects?|items?|image|scene)\b"
    r"|\b(?:room|bedroom|bathroom|kitchen|hallway)$"  # "a kitchen with a stove" lists only the stove
)


def parse_answer(text: str, cut_off: bool = False) -> list[str]:
    """Give each object that an answer names, once and normalised. A refusal names none.

    Args:
        text: A list with commas, numbers, bullets or "and", perhaps inside a sentence or two.
        cut_off: The model was stopped, so the last item may be half a word.
    """
    text = ASIDE.sub("", unicodedata.normalize("NFKC", text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    if cut_off:
        text = FINISHED.findall(text)[0]
    _, *entries = MARKER.split(text)
    names = [name for entry in entries for name in _entry_names(entry)] if entries else _prose_names(text)
    return list(dict.fromkeys(names))


def _entry_names(entry: str) -> list[str]:
    """Read one entry of a numbered or bulleted list: "chair", "chair: it is red" or "furniture: chair, table"."""
    if entry.rstrip().endswith(":"):  # it heads other entries
        return []
    head, _, rest = entry.partition("\n")[0].partition(":")
    parts = [part for part in SEPARATOR.split(rest) if part.strip()]
    is_heading = "," in rest and all(len(part.split()) < MOST_WORDS for part in parts)
    return _names(rest if is_heading else head.partition(". ")[0])


def _prose_names(text: str) -> list[str]:
    names: list[str] = []
    for sentence in re.split(r"[.!?\n]", text):
        sentence = sentence.rpartition(":")[2]
        sentence = sentence.rpartition(" but ")[2]  # "I cannot be sure, but I see a bed"
        lead_in = LEAD_IN.match(sentence)
        if REFUSAL.search(sentence[: lead_in.end() + len(" not ")] if lead_in else SEPARATOR.split(sentence)[0]):
            continue
        # Once the objects are named, a full sentence only comments on them, unless it says that there are more.
        if lead_in and names and not MORE.search(sentence):
            continue
        names += _names(sentence[lead_in.end() :] if lead_in else sentence)
    return names


def _names(items: str) -> list[str]:
    phrases = (COUNT.sub("", WHERE.sub("", item).strip()) for item in SEPARATOR.split(items))
    short = (phrase for phrase in phrases if len(phrase.split()) <= MOST_WORDS and re.search(r"[^\W\d]", phrase))
    names = (normalize_name(phrase) for phrase in short if not (CHATTER.search(phrase) or REFUSAL.search(phrase)))
    return [name for name in names if name]

"""The tokens that pycocoevalcap gets from Stanford's PTBTokenizer, without Java."""

import re
from functools import lru_cache

from vlnkit.errors import InputError

MOST_CHARACTERS = 10_000  # the longest instruction in the benchmarks has about a tenth of this

_LETTER, _ALNUM = r"[^\W\d_]", r"[^\W_]"
_CLITIC = rf"'(?:s|m|d|re|ve|ll)(?!{_LETTER})"
_PART = rf"(?:[dol]'(?={_ALNUM}{{2}}))?{_ALNUM}+"
# Like PTBTokenizer's lexer, the longest match wins; the first of equally long ones.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"{_PART}(?:[-_]{_PART})*",  # words, with hyphens
        r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",  # chairs/stools
        rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)+",  # a missing space: left.stop
        r"[a-z0-9][a-z0-9.,]*(?:-[a-z0-9]+)+",  # left,re-enter
        rf"{_PART}(?:[-_]{_PART})*\.(?=[,;:])",  # a full stop inside a sentence stays with its word
        r"[a-z](?:\.[a-z])*\.",  # initials
        r"(?:mrs?|ms|dr|st|ste|ave|blvd|rd|ft|sq|etc|vs|inc|co|jr|sr|mt|dept|bldg|apt)\.",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        rf"#{_LETTER}+|@[a-z_]\w*",
        rf"{_CLITIC}|n't|'n'|'em|'till?|'\d0s",
        r"[?!]+|\.{3,}|-+|\*+|#+|_+",
        r"\S",
    )
]
_JOINED = re.compile(r"\b(can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b)|[a-z]+(?=n't))")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2026", "''\"\";;;")
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_PUNCTUATION = re.compile(r"""['"`?!,:;]|\.+|-+""")
_SENTENCE_STARTS = re.compile(
    r"\.(?<=\b[A-Za-z]\.)(?=\s+(?:A|About|After|An|As|At|But|He|Her|Here|However|If|In|It|Last|Many|More|Now|Once|One"
    r"|Other|Our|She|Since|So|Some|Such|That|The|Their|Then|There|These|They|This|We|When|While|What|Yet|You)\s)"
)


def tokenize(sentence: str) -> str:
    """Give a sentence's lower-case tokens, without punctuation, joined by spaces."""
    if len(sentence) > MOST_CHARACTERS:
        raise InputError(
            f"The sentence that begins {sentence[:40]!r} has {len(sentence):,} characters. "
            f"The limit is {MOST_CHARACTERS:,}."
        )
    # After a single letter, a full stop ends the sentence only if a common first word follows.
    return " ".join(filter(None, map(_split_word, _SENTENCE_STARTS.sub(" ", sentence).lower().split())))


@lru_cache(maxsize=1 << 16)
def _split_word(word: str) -> str:
    tokens = []
    for chunk in _JOINED.sub(r"\1 ", word.translate(_TYPOGRAPHY)).split():
        if chunk.isalpha():
            tokens.append(chunk)
            continue
        start = 0
        while start < len(chunk):
            token = max((match[0] for pattern in _PATTERNS if (match := pattern.match(chunk, start))), key=len)
            start += len(token)
            if not _PUNCTUATION.fullmatch(token):
                tokens.append(_BRACKETS.get(token, token))
    return " ".join(tokens)

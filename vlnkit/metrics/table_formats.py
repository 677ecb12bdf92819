"""Write a table's records as Markdown, LaTeX or CSV. In each, names and instructions stay text."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

from vlnkit.errors import InputError
from vlnkit.metrics.breakdowns import BREAKDOWNS
from vlnkit.metrics.comparison import CONFIDENCE
from vlnkit.metrics.tables import FEWEST_PATHS
from vlnkit.tasks import get_task

Format = Literal["markdown", "latex", "csv"]
Record = Mapping[str, Any]
Row = list[str]
Rows = list[Row]

# Entities for the characters that some Markdown parsers do not let a backslash escape.
MARKDOWN_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "~": "&#126;", "@": "&#64;", ":": "&#58;"}
MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|&<>$~@:]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is safe
LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # at the start of a row, the line break before it would read them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r'\texttt{"}',
    }
)
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
FORMULA_STARTS = ("=", "+", "-", "@")


class _Style(NamedTuple):
    """How one format writes each part of a table. The strings are templates."""

    text: Callable[[str], str]
    number: str
    best: str
    deviation: str
    star: str
    dagger: str
    absent: str
    indent: str
    layout: Callable[[list[str], list[Rows], int, list[str]], str]


def format_table(records: Sequence[Record], format: Format = "markdown", decimals: int = 1) -> str:
    """Give the text of a table.

    Args:
        records: From ``score_table``. CSV also takes those of ``episode_table``.
        format: LaTeX is a ``tabular`` that needs the booktabs package. CSV has a column for every key.
        decimals: For Markdown and LaTeX. CSV is not rounded.
    """
    if not records:
        raise InputError("There are no records to make a table of.")
    if format == "csv":
        return _csv(records)
    if format not in STYLES:
        raise InputError(f"There is no table format {format}. Choose markdown, latex or csv.")
    if "episodes" not in records[0]:
        raise InputError("A table with a row for each episode can only be written as CSV.")
    if not 0 <= decimals <= 15:
        raise InputError(f"A table shows from 0 to 15 decimals, not {decimals}.")
    style, task = STYLES[format], get_task(records[0]["task"])
    keys = dict.fromkeys(key for record in records for key in record)
    names, by = [key for key in keys if key in task.score_names], [key for key in keys if key in BREAKDOWNS]
    counts = ["episodes", *(["seeds"] if any(record["seeds"] > 1 for record in records) else [])]
    counts += ["unanswered"] if "unanswered" in keys else []
    headings = [*(BREAKDOWNS[key].heading for key in by), "Run", *map(str.title, counts), *map(task.heading, names)]

    blocks = []
    for group, its_records in groupby(records, lambda record: [style.text(str(record[key])) for key in by]):
        rows = list(_rows(list(its_records), counts, names, style, decimals))
        blocks.append([[*(label if row is rows[0] else "" for label in group), *row] for row in rows])
    return style.layout([style.text(heading) for heading in headings], blocks, len(by) + 1, _notes(records, names))


def _rows(records: list[Record], counts: list[str], names: list[str], style: _Style, decimals: int) -> Iterator[Row]:
    """Give a group's rows: one for each run, and under it the difference from the baseline and its interval."""

    def number(value: float, sign: str = "") -> str:
        return f"{value:{sign if round(value, decimals) else ''}z.{decimals}f}"

    def score(record: Record, name: str) -> str:
        if name not in record:
            return style.absent
        # Values that are printed alike are marked alike.
        best = {number(other[name]) for other in records if other.get(f"{name}_best")}
        is_best = f"{name}_best" in record and number(record[name]) in best
        spread = style.deviation.format(number(record[f"{name}_std"])) if f"{name}_std" in record else ""
        return style.number.format((style.best if is_best else "{}").format(number(record[name])) + spread)

    def difference(record: Record, name: str) -> str:
        if f"{name}_difference" not in record:
            return style.absent
        clear = record.get(f"{name}_low", 0) > 0 or record.get(f"{name}_high", 0) < 0
        return style.number.format(number(record[f"{name}_difference"], "+") + (style.star if clear else ""))

    def interval(record: Record, name: str) -> str:
        ends = [number(record[key], "+") for key in (f"{name}_low", f"{name}_high") if key in record]
        return style.number.format(f"[{', '.join(ends)}]") if ends else style.absent

    for record in records:
        label = style.text(record["run"]) + (style.dagger if record.get("pre_explored") else "")
        yield [label, *(f"{record.get(key, 0):,.0f}" for key in counts), *(score(record, name) for name in names)]
        if "baseline" in record:
            under = {f"vs. {record['baseline']}": difference, f"{CONFIDENCE:.0%} interval": interval}
            for label, cell in under.items():
                yield [style.indent + style.text(label), *[""] * len(counts), *(cell(record, name) for name in names)]


def _notes(records: Sequence[Record], names: list[str]) -> list[str]:
    """Explain the marks that the table uses."""
    fields = {key.removeprefix(f"{name}_") for record in records for key in record for name in names}
    few = any("baseline" in record and record["paths"] < FEWEST_PATHS for record in records)
    notes = {
        "The best value is bold.": "best" in fields,
        "Seeds are given as mean and sample standard deviation.": "std" in fields,
        "A star marks a difference whose paired bootstrap interval, over paths, leaves out 0.": "low" in fields,
        f"Fewer than {FEWEST_PATHS} paths get no interval.": few,
        "Unanswered counts the steps at which the policy named no choice.": "unanswered" in fields,
        "A dagger marks a run that trained in held-out houses, which is not ranked.": "pre_explored" in fields,
    }
    return [note for note, applies in notes.items() if applies]


def _one_line(text: str) -> str:
    return " ".join(CONTROL_CHARACTERS.sub(" ", text).split())


def _markdown_text(text: str) -> str:
    return MARKDOWN_SPECIAL.sub(lambda found: MARKDOWN_ESCAPES.get(found[0], f"\\{found[0]}"), _one_line(text))


def _latex_text(text: str) -> str:
    return re.sub(r"-(?=-)|,(?=,)", r"\g<0>{}", _one_line(text).translate(LATEX_ESCAPES))  # two would be joined


def _padded(rows: Rows, left: int) -> Rows:
    """Align the first ``left`` columns to the left and the others to the right, so that the source is readable."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [cell.ljust(widths[at]) if at < left else cell.rjust(widths[at]) for at, cell in enumerate(row)] for row in rows
    ]


def _markdown(headings: list[str], blocks: list[Rows], left: int, notes: list[str]) -> str:
    head, *body = _padded([headings, *(row for block in blocks for row in block)], left)
    rule = ["-" * (len(cell) - 1) + ("-" if at < left else ":") for at, cell in enumerate(head)]
    lines = [f"| {' | '.join(row)} |" for row in (head, rule, *body)]
    return "\n".join(lines + (["", *notes] if notes else [])) + "\n"


def _latex(headings: list[str], blocks: list[Rows], left: int, notes: list[str]) -> str:
    rows = (" & ".join(row) + r" \\" for row in _padded([headings, *(row for block in blocks for row in block)], left))
    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {note}" for note in notes)]
    lines += [rf"\begin{{tabular}}{{{'l' * left}{'r' * (len(headings) - left)}}}", r"\toprule", next(rows)]
    for block in blocks:
        lines += [r"\midrule", *(next(rows) for _ in block)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"]) + "\n"


def _csv(records: Sequence[Record]) -> str:
    def inert(value: Any) -> Any:
        """Put an apostrophe before text that a spreadsheet would run as a formula."""
        return f"'{value}" if isinstance(value, str) and _one_line(value).startswith(FORMULA_STARTS) else value

    keys = list(dict.fromkeys(key for record in records for key in record))
    # All text is quoted, since some spreadsheets also split lines at semicolons.
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(inert, keys))
    writer.writerows([inert(record.get(key)) for key in keys] for record in records)
    return text.getvalue()


STYLES = {
    "markdown": _Style(
        text=_markdown_text,
        number="{}",
        best="**{}**",
        deviation=" \N{PLUS-MINUS SIGN} {}",
        star=r"\*",
        dagger=" \N{DAGGER}",
        absent="\N{EN DASH}",
        indent="",
        layout=_markdown,
    ),
    "latex": _Style(
        text=_latex_text,
        number="${}$",
        best=r"\mathbf{{{}}}",
        deviation=r" \pm {}",
        star="^{*}",
        dagger=r"$^{\dagger}$",
        absent="--",
        indent=r"\quad ",
        layout=_latex,
    ),
}

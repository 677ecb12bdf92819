"""One HTML page of scores and drawn episodes, which needs no script and no other file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

from vlnkit.disk import PathLike, write_text
from vlnkit.viz.maps import REFERENCE_COLOUR, WALKED_COLOUR, draw_map
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

Table = Mapping[str, Mapping[str, float]]  # from a row's name to its scores

HEADINGS = {
    "episodes": "Episodes",
    "tl": "TL (m)",
    "ne": "NE (m)",
    "ndtw": "nDTW",
    "cider": "CIDEr",
    "unique": "Unique share",
}
STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
p { max-width: 48rem; }
.scores { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: 0.3rem 0.8rem; text-align: right; border-bottom: 1px solid #8884; }
th:first-child { padding-left: 0; text-align: left; }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)); gap: 1rem; }
article { padding: 1rem; border: 1px solid #8884; border-radius: 0.5rem; }
h3 { display: flex; justify-content: space-between; gap: 1rem; margin: 0; font-size: 1rem; }
h3 span, dt { font-weight: normal; opacity: 0.7; }
dl, dd { margin: 0; }
dt { margin-top: 0.5rem; font-size: 0.85rem; }
"""
LEGEND = (
    f'<p><b style="color: {REFERENCE_COLOUR}">Wide band</b>: the reference path, from the ring to the square. '
    f'<b style="color: {WALKED_COLOUR}">Line</b>: where the agent walked, stopping at the dot.</p>'
)


@dataclass(frozen=True)
class Card:
    """One drawn episode.

    Attributes:
        verdict: A few words beside the episode's id, such as its outcome.
        notes: Texts under the instruction, by heading.
        labels: Text to put at some viewpoints.
    """

    episode: Episode
    trajectory: Trajectory
    house: House
    verdict: str = ""
    notes: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)


def write_report(path: PathLike, title: str, summary: str, tables: Mapping[str, Table], cards: Sequence[Card]) -> None:
    """Write a page with a section for each of ``tables``, and then the cards. All text is shown as it is given."""
    sections = "\n".join(f"<h2>{escape(heading)}</h2>\n{_table(table)}" for heading, table in tables.items())
    drawn = "\n".join(map(_card, cards))
    write_text(
        path,
        f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>{escape(title)}</h1>
<p>{escape(summary)}</p>
{sections}
<h2>Episodes</h2>
{LEGEND}
<div class="cards">
{drawn}
</div>
</body>
</html>
""",
    )


def _table(table: Table) -> str:
    names = list(dict.fromkeys(name for scores in table.values() for name in scores))
    headings = (HEADINGS.get(name, name.upper().replace("_", "-")) for name in names)
    rows = ["<td></td>" + "".join(f"<th>{escape(heading)}</th>" for heading in headings)]
    for row, scores in table.items():
        cells = (f"{scores[name]:,.{0 if name == 'episodes' else 2}f}" if name in scores else "" for name in names)
        rows.append(f"<th>{escape(row)}</th>" + "".join(f"<td>{cell}</td>" for cell in cells))
    return '<div class="scores"><table>' + "".join(f"<tr>{row}</tr>" for row in rows) + "</table></div>"


def _card(card: Card) -> str:
    episode = card.episode
    texts = {"Instruction": episode.instruction.text, **card.notes}
    notes = "".join(f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in texts.items() if text)
    heading = f"<h3>{escape(episode.instr_id)} <span>{escape(card.verdict)}</span></h3>"
    picture = draw_map(card.house, episode.item.path, card.trajectory.viewpoints, card.labels)
    return f"<article>{heading}{picture}<dl>{notes}</dl></article>"

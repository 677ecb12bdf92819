"""Score generated instructions against people's, on pycocoevalcap's scale: CIDEr up to 10, the rest up to 1."""

from typing import get_args

from vlnkit.cli.options import print_scores, root_and_split, scoring_parser
from vlnkit.errors import InputError
from vlnkit.files.root import require_answers
from vlnkit.files.sentences import read_sentences
from vlnkit.metrics.instructions import DEFAULT_METRICS, METRICS, Grouping, group_references, score_instructions


def main(arguments: list[str]) -> None:
    parser = scoring_parser(
        "score-instructions", __doc__, "an annotation file, or a JSON object from item id to sentence"
    )
    parser.add_argument(
        "--metrics",
        nargs="+",
        default=DEFAULT_METRICS,
        metavar="NAME",
        help=f"any of {', '.join(METRICS)}; meteor and spice need Java (default: {' '.join(DEFAULT_METRICS)})",
    )
    parser.add_argument(
        "--references",
        choices=get_args(Grouping),
        default="item",
        help="compare with the item's own instructions (default), or with those of every item on its path",
    )
    options = parser.parse_args(arguments)

    root, split = root_and_split(options)
    items = root.annotations(split)
    require_answers(items, split)
    sentences = read_sentences(options.file, items, options.partial)
    references = group_references(items, options.references)
    if silent := next((name for name in sentences if not references[name]), None):
        raise InputError(f"{split}: item {silent} has no instruction text to compare with.")
    metrics = ",".join(options.metrics).lower().replace(",", " ").split()
    scores = score_instructions(list(sentences.values()), [references[name] for name in sentences], metrics)
    print_scores({"episodes": len(sentences)} | scores, options.json, decimals=4)

"""Score generated instructions against people's, on pycocoevalcap's scale: CIDEr up to 10, the rest up to 1."""

from dataclasses import replace
from typing import get_args

from vlnkit.cli.comparing import common_ids, parse_sides, print_comparison
from vlnkit.cli.options import print_scores, root_and_split, scoring_parser
from vlnkit.errors import InputError
from vlnkit.files.annotations import require_answers
from vlnkit.files.sentences import read_sentences
from vlnkit.metrics.comparison import compare_instructions
from vlnkit.metrics.instructions import DEFAULT_METRICS, METRICS, Grouping, group_references, score_instructions
from vlnkit.metrics.navigation import pre_exploration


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
    options = parse_sides(parser, arguments)
    if options.b and options.metrics != DEFAULT_METRICS:
        parser.error("a comparison gives rouge_l and cider, which are means over items; leave out --metrics")

    root, split = root_and_split(options)
    items = root.annotations(split)
    require_answers(items, split)
    read = {file: read_sentences(file, items, options.partial) for file in options.a + options.b}
    runs = {file: sentences for file, (sentences, _) in read.items()}
    common, by_id = common_ids(runs.values()), group_references(items, options.references)
    names = [name for name in by_id if name in common]
    if silent := next((name for name in names if not by_id[name]), None):
        raise InputError(f"{split}: item {silent} has no instruction text to compare with.")
    a, b = ([[runs[file][name] for name in names] for file in side] for side in (options.a, options.b))
    references = [by_id[name] for name in names]
    marks = pre_exploration(len(common & set().union(*(marked for _, marked in read.values()))), len(names))
    if b:
        paths = [item.route for item in items if item.id in common]
        comparison = compare_instructions(a, b, references, options.seed, paths)
        print_comparison(replace(comparison, pre_explored=sum(marks.values())), options, decimals=4)
        return
    scores = score_instructions(a[0], references, ",".join(options.metrics).lower().replace(",", " ").split())
    print_scores({"episodes": len(names)} | scores | marks, options.json, decimals=4)

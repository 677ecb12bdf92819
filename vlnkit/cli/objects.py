"""Make the lists of objects in each view, which WPCL's contrastive loss reads, and say what they hold."""

from pathlib import Path

from vlnkit.cli.options import source_parser
from vlnkit.files.object_lists import ObjectLists
from vlnkit.files.root import DataRoot
from vlnkit.perception import inputs
from vlnkit.perception.caption_objects import caption_object_lists

NAMES_SHOWN = 10


def main(arguments: list[str]) -> None:
    parser = source_parser("objects", __doc__, "a captions folder, or an object list file to describe")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the JSON file to write")
    parser.add_argument("--detections-only", action="store_true", help="leave out the nouns of the captions")
    parser.add_argument("--min-shared", type=int, default=1, metavar="M", help="names that make a pair positive")
    options = parser.parse_args(arguments)
    if options.min_shared < 1:
        parser.error("--min-shared must be at least 1")

    source = inputs.locate(DataRoot(options.root), "the object lists", options.source)
    if inputs.is_captions(source):
        lists = caption_object_lists(source, nouns=not options.detections_only)
    else:
        lists = ObjectLists.from_file(source)
    if options.out:
        lists.save(options.out)
        print(f"Wrote {options.out}.")
    commonest = ", ".join(f"{name} ({count:,})" for name, count in lists.counts().most_common(NAMES_SHOWN))
    print(f"{len(lists.vocabulary):,} names. In most views: {commonest}")
    print(f"Positive pairs: {lists.positive_share(options.min_shared):.1%} of the pairs of views in a panorama")

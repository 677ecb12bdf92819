"""Make the lists of objects in each view, which WPCL's contrastive loss reads, and say what they hold."""

import argparse
from dataclasses import replace
from pathlib import Path

from vlnkit.cli.options import add_overwrite_option, source_parser
from vlnkit.cli.pictures import JOB_OPTIONS, add_job_options, count, plan_job, refuse_unread
from vlnkit.errors import InputError
from vlnkit.files.features.lists import ObjectLists
from vlnkit.files.root import DataRoot
from vlnkit.jobs.journal import sole_job
from vlnkit.perception import inputs
from vlnkit.perception.answers import answers_path, parse_answers
from vlnkit.perception.caption_objects import caption_object_lists
from vlnkit.perception.presets import LABELLER_BATCH, LABELLERS, MAX_TOKENS, LabellerChoice
from vlnkit.utils.outputs import check_output, remember_output
from vlnkit.utils.progress import say

NAMES_SHOWN = 10
EVERYWHERE = 0.5  # a name in this share of the views makes a quarter of all pairs positive by itself


def main(arguments: list[str]) -> None:
    options = _parse(arguments)
    root = DataRoot(options.root)
    if options.model:
        with sole_job(options.out):
            lists = _read(_ask_model(options, root), options)
            lists.save(options.out, options.overwrite)
    else:
        source = inputs.locate(root, "the object lists", options.source)
        lists = _read(source, options)
        if options.out:
            command = f"objects {source.resolve()}"  # lists from another source are not this command's to replace
            with sole_job(options.out):
                check_output(options.out, options.overwrite, inputs=[source], command=command)
                lists.save(options.out, overwrite=True)
                remember_output(options.out, command)
    if options.out:
        print(f"Wrote {options.out}.")
    _describe(lists, options.min_shared)


def _read(source: Path, options: argparse.Namespace) -> ObjectLists:
    if inputs.is_captions(source):
        return caption_object_lists(source, nouns=not options.detections_only)
    if source.suffix == ".jsonl":
        return parse_answers(source, options.threshold, options.drop)
    return ObjectLists.from_file(source)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = source_parser("objects", __doc__, "pictures (with --model), raw answers, captions, or lists to describe")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the JSON file to write")
    add_overwrite_option(parser)
    parser.add_argument("--detections-only", action="store_true", help="leave out the nouns of the captions")
    parser.add_argument("--min-shared", type=count, default=1, metavar="M", help="names that make a pair positive")
    group = parser.add_argument_group("pictures")
    group.add_argument(
        "--model", help=f"{', '.join(LABELLERS)}, or any image-text model, detector or segmenter of transformers"
    )
    group.add_argument("--4bit", "--four-bit", dest="four_bit", action="store_true", help="load it in NF4")
    group.add_argument("--template", help="its prompt format, with {prompt} for the request (default: its own)")
    group.add_argument("--max-tokens", type=count, metavar="N", help=f"default: {MAX_TOKENS}")
    add_job_options(group, batch_size=LABELLER_BATCH)
    group = parser.add_argument_group("pictures or raw answers")
    group.add_argument("--threshold", type=float, help="a detector's confidence (0.7), or a segmenter's area (0.005)")
    group.add_argument("--drop", nargs="+", default=(), metavar="NAME", help="names to leave out")
    options = parser.parse_args(arguments)
    if not options.model:
        refuse_unread(parser, options, f"four_bit template max_tokens {JOB_OPTIONS}", "--model")
    if options.model or options.source.endswith((".json", ".jsonl")):
        refuse_unread(parser, options, "detections_only", "captions")
    if not (options.model or options.source.endswith(".jsonl")):
        refuse_unread(parser, options, "threshold drop", "--model or raw answers")
    if options.out and options.out.suffix == ".jsonl":  # it could be hours of raw answers
        parser.error("--out cannot end in .jsonl, which marks raw answers; name a .json file")
    if not options.out:
        refuse_unread(parser, options, "model overwrite", "--out")
    if options.template and "{prompt}" not in options.template:
        parser.error("--template needs {prompt} where the request goes")
    if not 0 <= (options.threshold or 0) <= 1:
        parser.error("--threshold must lie between 0 and 1")
    return options


def _ask_model(options: argparse.Namespace, root: DataRoot) -> Path:
    """Write the raw answers beside the lists, and give their file."""
    check_output(options.out, options.overwrite)
    if (answers := answers_path(options.out)).exists() and not options.overwrite:
        raise InputError(
            f"{answers} exists. Make lists from it with `vlnkit objects {answers} --out FILE`, or pass --overwrite."
        )
    job = plan_job(options, root)

    from vlnkit.perception.image_objects import ImageTextModel, labeller_class, write_raw_answers

    choice = LABELLERS.get(options.model, LabellerChoice(options.model))
    choice = replace(choice, template=options.template or choice.template)
    if options.threshold is not None and labeller_class(choice) is ImageTextModel:
        raise InputError(f"{choice.name} is an image-text model, which gives no scores. Leave out --threshold.")
    settings = {name: value for name in ("batch_size", "four_bit", "max_tokens") if (value := getattr(options, name))}
    write_raw_answers(job, choice, answers, **settings)
    print(f"Wrote the raw answers to {answers}.")
    return answers


def _describe(lists: ObjectLists, min_shared: int) -> None:
    commonest = lists.counts().most_common(NAMES_SHOWN)
    shown = ", ".join(f"{name} ({views:,})" for name, views in commonest)
    print(f"{len(lists.vocabulary):,} names. In most views: {shown}")
    print(f"Empty lists: {lists.empty_share():.1%} of {lists.views:,} views")
    print(f"Positive pairs: {lists.positive_share(min_shared):.1%} of the pairs of views in a panorama")
    for name, views in commonest:
        if views > EVERYWHERE * lists.views:
            say(f"'{name}' is in {views / lists.views:.0%} of the views, so sharing it says little. See --drop.")

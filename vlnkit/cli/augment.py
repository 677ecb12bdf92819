"""Make training data: sample new paths, have a speaker describe them, and keep the good descriptions.

A run that was cut short goes on where it stopped when the same command is given again.
"""

import argparse
from typing import Any

import yaml

from vlnkit.cli.options import add_device_options, add_overwrite_option, add_task_option
from vlnkit.cli.trained import add_trust_option
from vlnkit.utils.yaml_files import parse_value

STEPS = {
    "spoken": "spoken",
    "distinct": "left without duplicates",
    "discriminator": "passed by the discriminator",
    "follower": "led the follower to the goal",
}


def main(arguments: list[str]) -> None:
    options = vars(_parser().parse_args(arguments))
    for name in options.keys() & {"decoding", "speaker_data", "follower_data"}:
        options[name] = dict(options[name])
    from vlnkit.augment.run import augment

    record = augment(**options)
    for step, count in record.instructions.items():
        print(f"{count:>9,}  {STEPS[step]}")
    print(f"Wrote {options['out']}, with {count:,} instructions for {record.paths:,} paths.")
    if record.pre_explored:
        print(f"Its paths in {len(record.pre_explored)} houses are marked pre_explored.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vlnkit augment", description=__doc__, argument_default=argparse.SUPPRESS)
    settings: dict[str, Any] = {"nargs": "+", "action": "extend", "type": _setting, "metavar": "KEY=VALUE"}
    parser.add_argument("--out", required=True, metavar="FILE", help="the annotation file to write, .json or .jsonl")
    add_overwrite_option(parser)
    add_trust_option(parser)
    parser.add_argument(
        "--no-encodings", dest="encodings", action="store_false", help="leave out BERT's token ids, which DUET needs"
    )

    group = parser.add_argument_group("speaking")
    group.add_argument("--speaker", metavar="CHECKPOINT", help="a checkpoint, a model folder or a Hub name")
    group.add_argument("--paths", type=int, metavar="N", help="how many to sample (default: as many as training has)")
    group.add_argument(
        "--houses", nargs="+", metavar="NAME", help="houses or splits (default: train); others are marked pre_explored"
    )
    group.add_argument("--per-path", type=int, metavar="N", help="instructions for each path (default: 1)")
    group.add_argument("--decoding", **settings, help="such as sample=true top_p=0.9 (default: the speaker's own)")
    group.add_argument("--seed", type=int, help="decides the paths and the sampled words (default: 0)")

    group = parser.add_argument_group("filtering")
    group.add_argument(
        "--filter",
        choices=("none", "discriminator", "follower", "both"),
        help="whose test an instruction must pass (default: the follower's, if there is one)",
    )
    group.add_argument("--follower", metavar="CHECKPOINT", help="must reach the goal")
    group.add_argument("--threshold", type=float, metavar="P", help="the discriminator's, for 'real' (default: 0.5)")
    group.add_argument("--spoken", metavar="FILE", help="filter this earlier output, and do not speak again")

    group = parser.add_argument_group("data (default: what each checkpoint was trained on)")
    group.add_argument("--root", metavar="DIR", help="the data root")
    add_task_option(group, default=None)
    group.add_argument("--speaker-data", **settings, help="DataModule options, such as view_features=resnet.tsv")
    group.add_argument("--follower-data", **settings, help="the same for the follower")

    group = parser.add_argument_group("hardware")
    group.add_argument("--batch-size", type=int, metavar="N", help="sentences at once (default: 64 for each 12 GB)")
    add_device_options(group)
    return parser


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    try:
        if equals:
            return name, parse_value(value)
    except yaml.YAMLError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, with a value as a recipe would have it")

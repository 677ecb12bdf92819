"""Score any program's trajectories. Lengths and errors are in metres, and the other scores in percent."""

from pathlib import Path
from typing import get_args

from vlnkit.cli.options import print_scores, root_and_split, scoring_parser
from vlnkit.files.predictions import read_trajectories, write_trajectories
from vlnkit.files.root import require_answers
from vlnkit.metrics.navigation import SplLength, score_trajectories
from vlnkit.progress import say
from vlnkit.world.episode import episodes_of


def main(arguments: list[str]) -> None:
    parser = scoring_parser("score", __doc__, "trajectories in a leaderboard's format or in DUET's")
    parser.add_argument(
        "--spl-length",
        choices=get_args(SplLength),
        default="shortest",
        help="SPL's ideal length: the official shortest distance (default), or the annotated path's, as in DUET",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="also write the leaderboard's format; this works on test splits too"
    )
    options = parser.parse_args(arguments)

    root, split = root_and_split(options)
    items = root.items(split)
    if not options.out:
        require_answers(items, split)
    episodes = episodes_of(items)
    trajectories = read_trajectories(options.file, episodes, options.partial)
    if options.task == "reverie" and all(trajectory.object_id is None for trajectory in trajectories):
        say(f"{options.file} names no object under predObjId or pred_objid, so rgs and rgspl are 0.")
    scores: dict[str, float] = {"episodes": len(trajectories)}
    if all(item.has_answer for item in items):
        scores = score_trajectories(trajectories, episodes, root.houses, options.spl_length)
    else:
        say(f"The answers of {split} are withheld, so only the leaderboard can score it.")
    if options.out:
        write_trajectories(options.out, trajectories, episodes, root.houses)
        say(f"Wrote {options.out}.")
    print_scores(scores, options.json, decimals=2)

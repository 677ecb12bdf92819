"""Score any program's trajectories, or compare two files. Lengths and errors are in metres, the rest in percent."""

from pathlib import Path
from typing import get_args

from vlnkit.cli.comparing import common_ids, parse_sides, print_comparison
from vlnkit.cli.options import print_scores, root_and_split, scoring_parser
from vlnkit.files.predictions import read_trajectories, write_trajectories
from vlnkit.files.root import require_answers
from vlnkit.metrics.comparison import compare_trajectories
from vlnkit.metrics.navigation import SplLength, score_trajectories
from vlnkit.utils.progress import say
from vlnkit.world.episode import Episode, Trajectory, episodes_of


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
    options = parse_sides(parser, arguments)
    if options.b and options.out:
        parser.error("--out converts one file, so it does not go with a comparison")

    root, split = root_and_split(options)
    items = root.items(split)
    if not options.out:
        require_answers(items, split)
    episodes = episodes_of(items)
    runs = {file: _read(file, episodes, options.partial) for file in options.a + options.b}
    if options.b:
        common = common_ids([walk.instr_id for walk in run] for run in runs.values())
        if marked := [str(file) for file, run in runs.items() if any(walk.pre_explored for walk in run)]:
            say(f"Marked pre_explored: {', '.join(marked)}.")
        a, b = (
            [[walk for walk in runs[file] if walk.instr_id in common] for file in side]
            for side in (options.a, options.b)
        )
        comparison = compare_trajectories(a, b, episodes, root.houses, options.spl_length, options.seed)
        print_comparison(comparison, options, decimals=2)
        return

    trajectories = runs[options.file]
    scores: dict[str, float] = {"episodes": len(trajectories)}
    if all(item.has_answer for item in items):
        scores = score_trajectories(trajectories, episodes, root.houses, options.spl_length)
    else:
        say(f"The answers of {split} are withheld, so only the leaderboard can score it.")
    if options.out:
        write_trajectories(options.out, trajectories, episodes, root.houses)
        say(f"Wrote {options.out}.")
    print_scores(scores, options.json, decimals=2)


def _read(file: Path, episodes: list[Episode], partial: bool) -> list[Trajectory]:
    trajectories = read_trajectories(file, episodes, partial)
    if episodes[0].item.task == "reverie" and all(trajectory.object_id is None for trajectory in trajectories):
        say(f"{file} names no object under predObjId or pred_objid, so rgs and rgspl are 0.")
    return trajectories

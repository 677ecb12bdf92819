"""Score any program's trajectories, or compare two files. Lengths and errors are in metres, the rest in percent."""

from pathlib import Path
from typing import get_args

from vlnkit.cli.comparing import common_ids, parse_sides, print_comparison
from vlnkit.cli.options import add_overwrite_option, print_scores, root_and_split, scoring_parser
from vlnkit.files.annotations import require_answers
from vlnkit.files.predictions import read_trajectories, write_trajectories
from vlnkit.metrics.comparison import compare_trajectories
from vlnkit.metrics.navigation import score_trajectories
from vlnkit.tasks import SplLength, Task
from vlnkit.utils.outputs import check_output, remember_output
from vlnkit.utils.progress import say
from vlnkit.world.episode import Episode, Trajectory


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
    add_overwrite_option(parser)
    options = parse_sides(parser, arguments)
    if options.b and options.out:
        parser.error("--out converts one file, so it does not go with a comparison")

    root, split = root_and_split(options)
    if options.out:
        check_output(options.out, options.overwrite, inputs=[options.file, root.split_file(split)], command="score")
    episodes = root.episodes(split)
    items = [episode.item for episode in episodes]
    if not options.out:
        require_answers(items, split)
    runs = {file: _read(file, episodes, root.rules, options.partial) for file in options.a + options.b}
    if options.b:
        common = common_ids([walk.instr_id for walk in run] for run in runs.values())
        if marked := [str(file) for file, run in runs.items() if any(walk.pre_explored for walk in run)]:
            say(f"Marked pre_explored: {', '.join(marked)}.")
        a, b = (
            [[walk for walk in runs[file] if walk.instr_id in common] for file in side]
            for side in (options.a, options.b)
        )
        comparison = compare_trajectories(
            a, b, episodes, root.houses, options.spl_length, options.seed, options.partial
        )
        print_comparison(comparison, options, decimals=2)
        return

    trajectories = runs[options.file]
    scores: dict[str, float] = {"episodes": len(trajectories)}
    if all(item.has_answer for item in items):
        scores = score_trajectories(trajectories, episodes, root.houses, options.spl_length, options.partial)
    else:
        say(f"The answers of {split} are withheld, so only the leaderboard can score it.")
    if options.out:
        write_trajectories(options.out, trajectories, episodes, root.houses)
        remember_output(options.out, "score")
        say(f"Wrote {options.out}.")
    print_scores(scores, options.json, decimals=2)


def _read(file: Path, episodes: list[Episode], task: Task, partial: bool) -> list[Trajectory]:
    trajectories = read_trajectories(file, episodes, partial)
    if task.measured(trajectories) != task.score_names:
        say(f"{file} names no object, so {' and '.join(task.object_scores)} are not measured.")
    return trajectories

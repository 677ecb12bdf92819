"""Draw trajectories in one HTML file that works offline, or compare two files side by side."""

import argparse
from functools import partial
from pathlib import Path
from typing import get_args

from vlnkit.cli.options import add_overwrite_option, root_and_split, split_parser
from vlnkit.cli.pictures import find_pictures
from vlnkit.cli.run_names import names_of
from vlnkit.files.captions import caption_files
from vlnkit.files.predictions import read_trajectories
from vlnkit.files.root import DataRoot
from vlnkit.metrics.navigation import score_trajectory
from vlnkit.tasks import SplLength
from vlnkit.utils.outputs import check_output
from vlnkit.utils.progress import say
from vlnkit.viz.report import Report
from vlnkit.viz.sights import PICTURE_LIMIT, SMALL_VIEW, Camera

SUMMARIES = {
    "shortest": "",
    "annotated": "SPL uses the length of the annotated path, as in DUET.",
    "withheld": "The answers are withheld, so there are no scores and no reference paths.",
}


def main(arguments: list[str]) -> None:
    options = _parse(arguments)
    files = [file for file in (options.file, options.other) if file]
    check_output(options.out, options.overwrite, inputs=files, command="show")
    root, split = root_and_split(options)
    episodes = root.episodes(split)
    items = [episode.item for episode in episodes]
    walks = [read_trajectories(file, episodes, options.partial) for file in files]
    object_names = {
        scan: {key: target.name for key, target in root.boxes.targets(root.houses[scan]).items()}
        for scan in {item.scan for item in items if root.rules.has_boxes and item.target}
    }
    Report(
        episodes,
        root.houses,
        dict(zip(names_of(files), walks, strict=True)),
        partial(score_trajectory, spl_length=options.spl_length),
        title=f"{root.rules.title} {Path(split).stem}",
        summary=SUMMARIES[options.spl_length if any(item.has_answer for item in items) else "withheld"],
        object_names=object_names,
        captions=None if options.no_captions else _captions(root, options.captions),
        camera=options.pictures and _camera(root, options.pictures),
        picture_limit=options.picture_limit,
    ).save(options.out, options.overwrite)
    say(f"Wrote {options.out} ({options.out.stat().st_size / 1e6:.1f} MB). Open it in a browser.")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = split_parser("show", __doc__, "trajectories in a leaderboard's format or in DUET's")
    parser.add_argument("other", nargs="?", type=Path, help="a second file, to compare with the first")
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: %(default)s")
    add_overwrite_option(parser)
    parser.add_argument("--spl-length", choices=get_args(SplLength), default="shortest", help="as in `vlnkit score`")
    captions = parser.add_mutually_exclusive_group()
    captions.add_argument("--captions", metavar="DIR", help="LangNav's captions (default: the root's, if it has any)")
    captions.add_argument("--no-captions", action="store_true", help="leave the captions out")
    parser.add_argument("--pictures", metavar="SCANS", help="panoramas or skyboxes, in a folder for each house")
    parser.add_argument(
        "--picture-limit",
        type=float,
        default=PICTURE_LIMIT,
        metavar="MB",
        help="how much the pictures may add to the file (default: %(default)g)",
    )
    options = parser.parse_intermixed_args(arguments)
    options.out = options.out.expanduser()
    if options.out.suffix.lower() not in (".html", ".htm"):
        parser.error("--out must be an .html file")
    if not options.picture_limit > 0:
        parser.error("--picture-limit must be above 0")
    return options


def _captions(root: DataRoot, name: str | None) -> Path | None:
    if name is None:
        return usual if (usual := root.path / "captions").is_dir() else None
    folder = root.locate("the captions", name, "Name the folder that has a <scan>.json for each house.")
    return caption_files(folder)[0].parent


def _camera(root: DataRoot, name: str) -> Camera:
    folder = find_pictures(root, name)

    from vlnkit.perception.images import skybox_views  # the only part of this command that needs torch

    return lambda house, viewpoint: skybox_views(folder, house, viewpoint, SMALL_VIEW).movedim(1, -1).numpy()

"""List what a data root holds, which recipes can run on it, and all its problems."""

import argparse
import textwrap
from collections import defaultdict
from pathlib import Path

from vlnkit.cli.options import add_task_option
from vlnkit.download.survey import QUICK_BYTES, Survey
from vlnkit.errors import InputError, MissingFileError, some
from vlnkit.files.root import DUET_VIEWS, PUBLISHED, DataRoot
from vlnkit.recipes import load_recipe, recipe_names
from vlnkit.tasks import get_task, task_names


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vlnkit check", description=__doc__)
    parser.add_argument("root", type=Path, metavar="DIR", help="the data root")
    full = f"also read feature files of over {QUICK_BYTES // 10**6} MB, which converts them into the cache"
    parser.add_argument("--full", action="store_true", help=full)
    add_task_option(parser, default=None)  # every registered task is checked, and this registers one's own
    options = parser.parse_args(arguments)

    survey = Survey(options.root.expanduser().absolute(), options.full)
    names = {path: str(path.relative_to(survey.path)) for path in survey.found}
    print(f"Found in {survey.path}:" + ("" if names else " nothing that vlnkit reads."))
    for path, description in survey.found.items():
        print(f"  {names[path]:<{max(map(len, names.values()))}}  {description}")

    _print_group(
        "Tasks:", [f"{name} ({' '.join(splits)})" for name, splits in survey.tasks.items() if splits] or ["none"]
    )
    groups = defaultdict(list)
    for name in recipe_names():
        groups[_needs(name, survey)].append(name)
    _print_group("Recipes that can run:", groups.pop((), ["none"]))
    for needs in sorted(groups, key=len):
        _print_group(f"Recipes that need {'; '.join(needs)}:", groups[needs])

    if survey.problems:
        listed = "".join("\n- " + problem.replace("\n", "\n  ") for problem in survey.problems)
        raise InputError(f"{survey.path} has these problems:{listed}")
    if not names:
        raise InputError("There is no data here. Start with `vlnkit download r2r captions --root DIR`.")
    print("\nNo problems.")


def _needs(recipe: str, survey: Survey) -> tuple[str, ...]:
    """Say what a root lacks for a recipe."""
    data = load_recipe(recipe)["data"]
    settings = {"view_features": DUET_VIEWS} | data.get("init_args", {})
    own = (name for name in task_names() if data["class_path"] == f"vlnkit.{get_task(name).title}DataModule")
    files, downloads = list[Path](), list[str]()
    for task in settings.get("tasks") or own:
        root = DataRoot(survey.path, task, settings.get("version", 1))
        usual = [*filter(root.has_split, root.rules.val_splits)] or root.rules.val_splits[-1:]
        validated = (split.removeprefix(f"{task}/") for split in settings.get("val_splits", usual))
        splits = [root.rules.splits[0], *(split for split in validated if "/" not in split)]
        files += map(root.split_file, filter(root.has_split, splits))
        downloads += [] if survey.houses and all(map(root.has_split, splits)) else [root.name]
    scans = set().union(*(survey.splits.get(file, ()) for file in files))
    others = [f"a sound {file.name}" for file in files if survey.houses and file not in survey.splits]
    inputs = [settings.get(key) for key in ("view_features", "object_features", "object_lists")]
    for name in [*(name.partition(":")[0] for name in inputs if name), *settings.get("extra_annotations", [])]:
        try:
            path = root.locate("", name, "")
        except MissingFileError:
            if dataset := PUBLISHED.get(Path(name).name):
                downloads.append(dataset)
            else:
                others.append(f"{name} (docs/{'perception' if name in inputs else 'augment'}.md)")
            continue
        if name not in settings.get("extra_annotations", []) and path not in survey.inputs:
            others.append(f"a sound {name}")
        elif (covered := survey.inputs.get(path)) is not None and scans - covered:
            others.append(f"{name} for {some(sorted(scans - covered))}")
    command = [f"`vlnkit download {' '.join(dict.fromkeys(downloads))}`"] if downloads else []
    return tuple(dict.fromkeys(command + others))


def _print_group(title: str, recipes: list[str]) -> None:
    lines = textwrap.wrap(", ".join(recipes), 100, break_on_hyphens=False)
    print("\n  ".join([f"\n{title}", *lines]))

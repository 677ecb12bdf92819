"""The README of a model folder, which the Hugging Face Hub shows as its page."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

import yaml

from vlnkit.training.trust import TRUST_FLAG
from vlnkit.utils.class_paths import own_name

MATTERPORT_TERMS = "https://kaldir.vc.cit.tum.de/matterport/MP_TOS.pdf"
ROLES = {"follower": "follows instructions through a house", "speaker": "writes instructions for paths through a house"}
INPUTS = (
    *("task", "tasks", "version", "languages"),
    *("view_features", "object_features", "object_lists", "caption_encoder"),
)
COUNTS = ("episodes", "pre_explored")


def model_card(name: str, config: Mapping[str, Any], frozen: Mapping[str, tuple[str, str | None]]) -> str:
    """Describe a model from its folder's config. ``frozen`` gives each frozen model's name and revision."""
    header: dict[str, Any] = {"library_name": "vlnkit", "tags": ["vision-and-language-navigation", config["kind"]]}
    if bases := [base for base, revision in frozen.values() if revision]:
        header["base_model"] = bases
    sections = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {_code(name)}",
        f"This model {ROLES[config['kind']]}. It is a {_code(config['class_path'])}, made with vlnkit.",
        "## Use",
        _usage(name, config),
        "## Scores",
        *_scores(config),
        "## What it needs",
        _needs(config, frozen),
        "## Terms",
        "A model that was trained on Matterport3D's houses is derived from that dataset, and falls under the "
        f"[Matterport3D Terms of Use]({MATTERPORT_TERMS}), which allow only non-commercial academic use. The "
        "instructions that it was trained on and any pretrained model that it builds on have their own licences.",
    ]
    return "\n\n".join(sections) + "\n"


def _usage(name: str, config: Mapping[str, Any]) -> str:
    data_class = config["data"].get("class_path")
    command = ["vlnkit", "validate", "--ckpt_path", " ".join(name.split()), "--data.root", "DIR"]
    command += [] if data_class else ["--config", "RECIPE"]
    own = all(own_name(each) for each in (config["class_path"], data_class) if each)
    note = "" if own else f"\n\nIt has classes of its own, whose modules you need. {TRUST_FLAG} lets it import them."
    return f"    {shlex.join(command + ([] if own else [TRUST_FLAG]))}{note}"


def _scores(config: Mapping[str, Any]) -> list[str]:
    marked = config["pre_explored"]
    warning = [
        f"**Pre-explored.** It was trained in {len(marked)} houses that the benchmark holds out, so its scores there "
        f"cannot be compared with those of models that never saw them: {', '.join(map(_code, marked))}."
    ] * bool(marked)
    if not (scores := config["scores"]):
        return ["None were measured for these weights.", *warning]
    names = list(dict.fromkeys(name for split in scores.values() for name in split))
    rows = [
        [_code(split), *(f"{own[name]:.{0 if name in COUNTS else 3}f}" if name in own else "" for name in names)]
        for split, own in scores.items()
    ]
    method = "vlnkit measured these for exactly these weights, on whole splits. Training may have used the same splits "
    return [_table(["Split", *map(_code, names)], rows), f"{method}to pick its best checkpoint.", *warning]


def _needs(config: Mapping[str, Any], frozen: Mapping[str, tuple[str, str | None]]) -> str:
    options = config["data"].get("init_args", {})
    if config["features"].get("view", {}).get("input") != "captions":
        options = options | {"caption_encoder": None}
    rows = [["Data", _code(config["data"]["class_path"])]] if config["data"] else []
    rows += [[_code(key), _code(options[key])] for key in INPUTS if options.get(key)]
    rows += [["Width of the view features", str(config["settings"].get("feature_size"))]]
    for kind, source in config["features"].items():
        rows += [[f"Origin of the {kind} features", _code(", ".join(f"{key}: {source[key]}" for key in source))]]
    for key, (base, revision) in frozen.items():
        rows += [[f"Frozen {_code(key)}, not included", _code(base) + (f" at {_code(revision)}" if revision else "")]]
    return _table(["Input", "Value"], rows)


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _code(value: object) -> str:
    """Quote a user's text, so that it is never read as Markdown or HTML."""
    return "`" + re.sub(r"[\s`|]+", " ", str(value)) + "`"

"""Run a policy over a split, and score it. A run that was cut short goes on when its command is repeated."""

import argparse
import pkgutil
from pathlib import Path
from typing import Any

from vlnkit.cli.options import add_overwrite_option, add_split_options, print_scores
from vlnkit.cli.pictures import count, refuse_unread
from vlnkit.env.evaluation import BATCH_SIZE, check_evaluation_output, evaluate
from vlnkit.env.language_models import KEY_VARIABLE, MAX_TOKENS, LocalModel, RemoteModel
from vlnkit.env.policies import Policy
from vlnkit.env.prompted import PROMPT, PromptedAgent, check_prompt
from vlnkit.errors import InputError
from vlnkit.utils.class_paths import import_from_working_folder
from vlnkit.utils.progress import say
from vlnkit.utils.reading import read_text

RUN_OPTIONS = "episodes batch_size seed out overwrite"
ENVIRONMENT_OPTIONS = "version languages step_limit captions view_features object_features pictures"
REMOTE_OPTIONS = "temperature concurrency timeout retries"
MOST_PROMPT_BYTES = 1_000_000


def main(arguments: list[str]) -> None:
    options = _parse(arguments)
    if options.out:
        check_evaluation_output(options.out, options.overwrite)  # before a model loads
    settings = _given(options, f"{RUN_OPTIONS} {ENVIRONMENT_OPTIONS}")
    result = evaluate(_policy(options), options.root, options.task, options.split, **settings)
    if options.out:
        say(f"Wrote {options.out}.")
    print_scores(result.scores, options.json, decimals=2)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="vlnkit evaluate", description=__doc__)
    parser.add_argument("policy", help="random, shortest, prompted, or your own function as module.name")
    add_split_options(parser)
    parser.add_argument("--episodes", type=count, metavar="N", help="draw this many at random (default: all)")
    parser.add_argument("--step-limit", type=count, metavar="N", help="actions in an episode (default: the task's)")
    parser.add_argument("--batch-size", type=count, metavar="N", help=f"episodes at once (default: {BATCH_SIZE})")
    parser.add_argument("--seed", type=int, help="decides the episodes' order and random's moves (default: 0)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the walks, and save them as they end")
    add_overwrite_option(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")

    seen = parser.add_argument_group("what the policy sees")
    seen.add_argument("--captions", metavar="DIR", help="LangNav's or NavGPT's (default: the root's, if it has any)")
    seen.add_argument("--view-features", metavar="PATH", help="a store, an HDF5 or TSV file, or LangNav's captions")
    seen.add_argument("--object-features", metavar="PATH", help="the same for objects")
    seen.add_argument("--pictures", metavar="SCANS", help="panoramas or skyboxes, in a folder for each house")

    model = parser.add_argument_group("the prompted agent")
    model.add_argument("--model", metavar="NAME", help="a Hugging Face name or folder, or a name that --address knows")
    model.add_argument("--prompt", type=Path, metavar="FILE", help="a template to use in place of the default")
    model.add_argument("--max-tokens", type=count, metavar="N", help=f"in an answer (locally {MAX_TOKENS} by default)")
    model.add_argument("--answer-start", metavar="TEXT", help="begin a local model's answers with this")
    model.add_argument("--address", metavar="URL", help=f"an OpenAI-compatible server; its key is in {KEY_VARIABLE}")
    model.add_argument("--temperature", type=float, help="default: the server's")
    model.add_argument("--concurrency", type=count, metavar="N", help="requests at once (default: 8)")
    model.add_argument("--timeout", type=float, metavar="SECONDS", help="for one request (default: 120)")
    model.add_argument("--retries", type=int, metavar="N", help="for one request (default: 6)")

    options = parser.parse_args(arguments)
    if options.policy != "prompted":
        refuse_unread(parser, options, "model prompt max_tokens answer_start address", "the policy prompted")
    elif not options.model:
        parser.error("the policy prompted needs --model")
    if options.address is None:
        refuse_unread(parser, options, REMOTE_OPTIONS, "--address")
    else:
        refuse_unread(parser, options, "answer_start", "a local model")
    if options.policy in ("random", "shortest", "prompted"):
        refuse_unread(parser, options, "view_features pictures", "a policy of your own")
    return options


def _policy(options: argparse.Namespace) -> Policy | str:
    if options.policy != "prompted":
        return _imported(options.policy) if {".", ":"} & set(options.policy) else options.policy
    prompt = read_text(options.prompt.expanduser(), MOST_PROMPT_BYTES).rstrip() if options.prompt else PROMPT
    check_prompt(prompt)
    if options.address is None:
        return PromptedAgent(LocalModel(options.model, **_given(options, "max_tokens answer_start")), prompt)
    settings = _given(options, f"max_tokens {REMOTE_OPTIONS}")
    return PromptedAgent(RemoteModel(options.model, options.address, **settings), prompt)


def _imported(name: str) -> Policy:
    import_from_working_folder()
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {name}: {error}. For `def walk` in ./mine.py, write mine.walk.") from None
    if isinstance(found, type) or not callable(found):
        raise InputError(f"{name} is not a policy. Name a function, or an object that can be called.")
    return found


def _given(options: argparse.Namespace, names: str) -> dict[str, Any]:
    """Give the options that the user set. The others keep the library's defaults."""
    return {name: value for name in names.split() if (value := getattr(options, name)) is not None}

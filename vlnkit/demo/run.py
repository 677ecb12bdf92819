"""The whole job: generate houses, train both models, turn the loop once, score them and draw what they did."""

import itertools
from pathlib import Path
from typing import Any

from vlnkit.data import R2RDataModule
from vlnkit.demo import loop, training
from vlnkit.demo.dataset import ROOM_NAMES, write_dataset
from vlnkit.files import FeatureStore
from vlnkit.metrics import score_trajectory
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike, read_json
from vlnkit.utils.writing import write_json
from vlnkit.viz import Report

METRICS, REPORT = "metrics.json", "report.html"
TRAIN_HOUSES, UNSEEN_HOUSES = 40, 10
SPLIT = "val_unseen"
SPLIT_NAMES = {"val_seen": "Seen houses", "val_unseen": "Unseen houses"}
SPEAKER_SCORES = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider", "unique")
LEAD = "Two small followers, trained on generated houses with and without a speaker's instructions."
SUMMARY = (
    f"A follower and a speaker were trained from random weights in {TRAIN_HOUSES} generated houses, and scored there "
    f"and in {UNSEEN_HOUSES} that they had never seen. These houses are far easier than real ones, so the scores show "
    "that training works and say nothing about a benchmark. The room names on the maps are for you: the models see "
    "only features."
)


def run_demo(out: PathLike, seed: int = 0, overwrite: bool = False) -> dict[str, float]:
    """Write ``metrics.json`` and ``report.html`` into ``out``, and give the metrics.

    The data, checkpoints and predictions go into a new folder there, ``run-<n>``. An earlier ``metrics.json`` or
    ``report.html`` moves into that folder, as ``previous-<name>``, unless ``overwrite`` lets it be replaced.
    """
    out = Path(out).expanduser().absolute()
    folder = next(path for number in itertools.count(1) if not (path := out / f"run-{number}").exists())
    folder.mkdir(parents=True)
    say(f"Generating houses in {folder / 'data'}")
    root = write_dataset(
        folder / "data",
        train_houses=TRAIN_HOUSES,
        unseen_houses=UNSEEN_HOUSES,
        train_paths=30,
        eval_paths=6,
        seed=seed,
    )
    views = FeatureStore.convert(root / "views.hdf5", root / "views").path  # and not into the user's cache
    options: dict[str, Any] = {"root": root, "view_features": views, "object_lists": "object_lists.json", "seed": seed}
    options |= {"batch_size": 16, "eval_batch_size": 128, "predict_split": SPLIT}
    data = R2RDataModule(**options)

    agent = training.build_agent(data, seed)
    untrained = training.validate(agent, data)[SPLIT]
    training.train(agent, data, training.AGENT_STEPS, "the follower")
    agent.save(folder / "follower.ckpt")
    followed = training.validate(agent, data)
    training.predict(agent, data, folder / "trajectories.json")

    speaker = training.build_speaker(data, folder / "llama", seed)
    training.train(speaker, data, speaker.stages.total, "the speaker")
    speaker.save(folder / "speaker.ckpt")
    spoken = {
        split: {name: scores[name] for name in SPEAKER_SCORES}
        for split, scores in training.validate(speaker, data).items()
    }
    descriptions = dict(training.predict(speaker, data, folder / "instructions.json"))
    turn = loop.turn(folder, options, seed)

    for name in (METRICS, REPORT):
        if overwrite:
            (out / name).unlink(missing_ok=True)
        elif (out / name).exists():
            say(f"Moved the existing {name} to {(out / name).rename(folder / f'previous-{name}')}")
    groups = {split: followed[split] | spoken[split] for split in followed} | {"untrained": untrained}
    groups |= {f"loop/{name}": scores for name, scores in turn.scores.items()}
    metrics = {f"{group}/{name}": value for group, scores in groups.items() for name, value in scores.items()}
    write_json(out / METRICS, metrics)
    tables = {
        "Follower": {SPLIT_NAMES[split]: scores for split, scores in followed.items()}
        | {"Unseen, untrained": untrained},
        "Speaker": {SPLIT_NAMES[split]: scores for split, scores in spoken.items()},
    }
    episodes, rooms = data.batch(SPLIT).episodes, read_json(root / ROOM_NAMES, dict[str, dict[str, str]], "room list")
    Report(
        episodes,
        data.scenes.houses,
        turn.trajectories,
        score_trajectory,
        title="vlnkit demo",
        summary=f"{LEAD}\n\n{SUMMARY}\n\n{turn.summary}",
        tables={"In unseen houses": turn.table} | tables,
        notes={
            one.instr_id: {"The speaker, given the reference path": descriptions[one.item.id][0]} for one in episodes
        },
        labels=rooms,
        captions=root / "captions",
    ).save(out / REPORT)
    return metrics

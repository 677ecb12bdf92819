"""One turn of the loop, set against the same training without generated data."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlnkit.augment import Record, augment
from vlnkit.data import R2RDataModule
from vlnkit.demo import training
from vlnkit.metrics import Comparison, compare_trajectories
from vlnkit.world import Trajectory

NEW_PATHS = 500
ROWS = {"a": "Without generated data", "b": "With generated data"}
GROUPS = {"a": "without", "b": "with", "difference": "difference", "low": "low", "high": "high"}


@dataclass(frozen=True)
class Turn:
    """What was generated, what it changed, and both followers' walks."""

    record: Record
    comparison: Comparison
    trajectories: dict[str, list[Trajectory]]

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """The counts of instructions, and the comparison."""
        return {"instructions": {**self.record.instructions}, **self._figures(GROUPS)}

    @property
    def table(self) -> dict[str, dict[str, float]]:
        """The two followers' scores."""
        return self._figures(ROWS)

    @property
    def summary(self) -> str:
        """The outcome in words, whichever way it went."""
        counts, sr = self.record.instructions, self.comparison.scores["sr"]
        verdict = "no clear difference" if not sr.leaves_out_zero else "a gain" if sr.difference > 0 else "a loss"
        return (
            f"The speaker then described {counts['spoken']} new paths in the training houses, and the follower reached "
            f"the goal with {counts['follower']} of these instructions. It trained for {training.FURTHER_STEPS} more "
            f"steps with them, and a copy of it for as many without. They changed its success rate in unseen houses "
            f"by {sr.difference:+.1f} points (95% interval: {sr.low:+.1f} to {sr.high:+.1f}): {verdict}, "
            "with this one seed."
        )

    def _figures(self, titles: Mapping[str, str]) -> dict[str, dict[str, float]]:
        scores = self.comparison.scores.items()
        return {title: {name: getattr(score, field) for name, score in scores} for field, title in titles.items()}


def turn(folder: Path, options: Mapping[str, Any], seed: int) -> Turn:
    """Generate data with the checkpoints in ``folder``, and train its follower further, with that data and without."""
    generated, follower = folder / "generated.json", folder / "follower.ckpt"
    record = augment(
        generated,
        folder / "speaker.ckpt",
        follower,
        paths=NEW_PATHS,
        seed=seed,
        task=R2RDataModule.task,
        speaker_data=options,
        follower_data=options,
        encodings=False,  # BERT's tokenizer would have to be downloaded
        batch_size=200,
        accelerator="cpu",
    )
    walks = {}
    extras: dict[str, dict[str, Any]] = {"without": {}, "with": {"extra_annotations": [generated], "extra_share": 0.5}}
    for name, extra in extras.items():
        agent, data = training.reload_agent(follower), R2RDataModule(**options, **extra)
        training.train(agent, data, training.FURTHER_STEPS, f"it further, {name} generated data")
        walks[name] = training.predict(agent, data, folder / f"trajectories-{name}.json")
    episodes = data.batch(data.predict_split).episodes
    comparison = compare_trajectories(walks["without"], walks["with"], episodes, data.scenes.houses)
    return Turn(record, comparison, {title: walks[GROUPS[row]] for row, title in ROWS.items()})

"""What every follower does with its scores: it walks, is evaluated and predicts. Subclasses give the scores."""

from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.context import Choosing, Context, Mode
from vlnkit.agent.expert import task_labels
from vlnkit.agent.rollout import Rollout
from vlnkit.agent.scores import Scores
from vlnkit.agent.speed.compiling import on_host
from vlnkit.agent.speed.cuda_graphs import accelerated
from vlnkit.agent.walking import Moves, Pilot, score_at_the_end, score_each_step
from vlnkit.data.base import VLNDataModule
from vlnkit.data.batch import Batch
from vlnkit.data.needs import DataNeeds
from vlnkit.data.scenes import Scenes
from vlnkit.env.map_steps import Steps
from vlnkit.errors import InputError
from vlnkit.files.predictions import write_trajectories
from vlnkit.metrics.modules import NavigationScores
from vlnkit.tasks import get_task, task_names
from vlnkit.training.module import VLNModule
from vlnkit.utils.reading import PathLike
from vlnkit.world.episode import Episode, Instruction, Item, Trajectory


class Follower(VLNModule):
    """Walks episodes of any task by the scores that ``score_steps`` gives.

    Attributes:
        independent_steps: Declares that no step's scores depend on a state of the agent's own, and that panoramas
            do not read the text. A known walk is then scored in one pass, and equal panoramas are encoded once.
        cuda_graphs: Whether rollouts of small batches replay vlnkit's own modules as CUDA graphs, on a GPU.
    """

    kind = "follower"
    score_settings = ("spl_length",)
    independent_steps = False
    cuda_graphs = True
    hparams: Any
    object_feature_size: int

    def begin(self, batch: Batch, mode: Choosing) -> Context:
        """Start a rollout."""
        raise NotImplementedError

    def score_steps(self, context: Context, steps: Steps) -> Scores:
        """Give the logits of some decisions."""
        raise NotImplementedError

    def choose(self, context: Context, steps: Steps, scores: Scores) -> Tensor:
        """Give the slot that each agent picks when it is not led by the teacher, ``[D]``."""
        logits = scores.logits.detach()
        if context.mode == "sample":  # the Gumbel-max trick, which an overflow in half precision cannot crash
            logits = logits - torch.empty_like(logits).exponential_().clamp_(min=1e-30).log_()
        return logits.argmax(dim=1)

    def expert(self, context: Context, steps: Steps) -> np.ndarray:
        """Give the slot that each agent should pick, ``[D]``. A teacher's or DAgger walk ends where this is STOP."""
        return task_labels(context.batch, steps, teaching=context.mode == "teacher")

    @accelerated
    def rollout(self, batch: Batch, mode: Mode = "greedy", moves: Moves | None = None) -> Rollout:
        """Walk a batch's episodes. This needs no Trainer.

        Args:
            batch: From a DataModule, such as ``data.batch("val_unseen")[:8]``.
            mode: ``greedy`` takes the best choice and ``sample`` draws one. Neither reads the goal. ``teacher``
                takes the expert's choice, and ``dagger`` draws one but ends where the expert would stop.
            moves: For each episode, the viewpoints to go to in turn, whatever the mode would choose.
        """
        if mode not in get_args(Mode) or not len(batch):
            raise InputError("A rollout needs at least one episode, and the mode greedy, sample, teacher or dagger.")
        pilot = Pilot(self, self.begin(batch, "sample" if mode == "dagger" else mode), mode, moves)
        known = mode == "teacher" or moves is not None
        return score_at_the_end(pilot) if known and self.independent_steps else score_each_step(pilot)

    @on_host
    def forward(self, batch: Batch) -> Rollout:
        """Follow each instruction greedily."""
        return self.rollout(batch)

    @torch.no_grad()
    def follow(
        self, instruction: str, scenes: Scenes, scan: str, start: str, heading: float = 0.0, task: str | None = None
    ) -> Trajectory:
        """Follow one typed instruction from a viewpoint.

        Args:
            instruction: What to do.
            scenes: A DataModule's ``scenes``.
            scan: The house.
            start: The viewpoint at which to begin.
            heading: In radians, clockwise from +y.
            task: Whose rules to walk by. By default R2R's, or REVERIE's if the agent is given objects to choose from.
        """
        if not instruction.strip():
            raise InputError("The instruction is empty.")
        house = scenes.houses[scan]
        scenes.view_store.require(house)
        if house.viewpoints[house.index(start)] not in house.linked_viewpoints:
            raise InputError(f"No edge leads from {start} in house {scan}. Start elsewhere, or link it.")
        with_objects = scenes.object_store is not None
        task = task or next(name for name in task_names() if get_task(name).chooses_objects == with_objects)
        item = Item(task, "typed", scan, (start,), heading)
        batch, was_training = Batch([Episode(item.id, item, Instruction(instruction))], scenes), self.training
        try:
            return self.eval().rollout(batch).trajectories[0]
        finally:
            self.train(was_training)

    def limit_for(self, batch: Batch) -> np.ndarray:
        """Give the most decisions in each episode, ``[episodes]``."""
        return np.array([self.hparams.step_limit or get_task(item.task).step_limit for item in batch.items])

    def checked_limits(self, batch: Batch, teaching: bool) -> np.ndarray:
        """Give the limits of one walk. Where a task has revisits, its teacher must reach the end of every path."""
        limits = np.broadcast_to(self.limit_for(batch), len(batch))
        if not teaching:
            return limits
        needed = np.array([len(item.path) * get_task(item.task).revisits for item in batch.items])
        if self.hparams.step_limit and (needed > limits).any():
            raise InputError(
                f"The path of episode {batch.episodes[needed.argmax()].instr_id} takes {needed.max()} decisions, but "
                f"step_limit is {self.hparams.step_limit}. Raise step_limit, or leave it unset."
            )
        return np.maximum(limits, needed)

    @property
    def data_needs(self) -> DataNeeds:
        return DataNeeds(self.feature_size, self.object_feature_size)

    def check_scenes(self, scenes: Scenes) -> None:
        super().check_scenes(scenes)
        if scenes.object_store is not None and scenes.object_feature_size != self.object_feature_size:
            raise InputError(
                f"The model's object_feature_size is {self.object_feature_size}, but the data gives object features "
                f"of width {scenes.object_feature_size}. Set object_feature_size alike on both."
            )

    def check_objects(self, batch: Batch) -> None:
        """Refuse to walk blind to the objects where both the agent and the task choose one."""
        lacking = self.object_feature_size and batch.scenes.object_store is None
        if lacking and any(get_task(item.task).chooses_objects for item in batch.items):
            raise InputError("The agent chooses objects, but the data has none. Give the DataModule object_features.")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if data := self.datamodule:
            trained = data.training_splits() if stage == "fit" else []
            for split in data.splits(stage):
                batch = data.batch(split, per_item=True)
                self.check_objects(batch)
                self.checked_limits(batch, teaching=split in trained)

    validation_step = on_host(VLNModule.validation_step)

    @on_host
    def predict_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> list[Trajectory]:
        if not len(batch):
            return []
        rollout = self.rollout(batch)
        return rollout.explained_trajectories if self.records_decisions else rollout.trajectories

    def build_scores(self, batch: Batch) -> NavigationScores:
        return NavigationScores(batch.task or batch.items[0].task, self.hparams.spl_length)

    def evaluate(self, batch: Batch, scores: Any) -> None:
        scores.update(self.predict_step(batch), batch.episodes, batch.scenes.houses)

    def write_predictions(self, path: PathLike, predictions: list[Trajectory], data: VLNDataModule) -> None:
        episodes = data.batch(data.predict_split).episodes
        write_trajectories(path, predictions, episodes, data.files.houses, self.records_decisions)

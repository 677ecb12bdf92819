"""The follower's network, and the hooks through which a rollout calls it."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.context import Context, Mode, Sightings, Text
from vlnkit.agent.expert import next_on_path, pseudo_demonstrator
from vlnkit.agent.losses.contrast import PartialContrastModule
from vlnkit.agent.network.alignment import align_with_text
from vlnkit.agent.network.layers import LayerShape
from vlnkit.agent.network.panorama_encoder import ViewEncoder
from vlnkit.agent.network.policy import Policy
from vlnkit.agent.panoramas import Panoramas
from vlnkit.agent.rollout import Rollout
from vlnkit.agent.speed.cuda_graphs import accelerated, is_stock
from vlnkit.agent.steps import Scores, Steps
from vlnkit.agent.text import BERT, PretrainedTextEncoder, TextEncoder, Vocabulary
from vlnkit.agent.walker import Walker, walk_then_score
from vlnkit.data.batch import Batch
from vlnkit.data.loaders import TrainingLoader
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.training.module import VLNModule
from vlnkit.world.episode import Episode, Instruction, Item, Trajectory

HEAD_WIDTH = 64
STEP_LIMITS = {"soon": 20}
STEP_HOOKS = ("encode_views", "update_map", "score")
PARTS = ("text_encoder", "contrast", "view_encoder", "policy")


class Navigator(VLNModule):
    """DUET's policy (Chen et al., 2022). The defaults are the paper's sizes.

    Args:
        feature_size: The width of the view features.
        object_feature_size: The width of the object features. With 0 the agent sees and chooses no objects.
        hidden_size: The width of every layer.
        num_heads: Attention heads. By default ``hidden_size / 64``.
        feed_forward_size: By default ``4 * hidden_size``.
        text_layers: Layers over the instruction, after ``text_model`` if there is one.
        panorama_layers: Layers over each panorama. May be 0.
        map_layers: Layers of the global branch. With 0 it is left out.
        local_layers: Layers of the local branch. With 0 it is left out.
        norm_first: Put the norm before each block of the text layers and the branches, instead of after it.
        view_layout: ``views`` makes a token of each of the 36 views. ``sectors`` makes one of each of the 12
            headings, from its mean over the elevations and those of the headings beside it.
        route_nodes: Let map nodes keep how they looked on the way there, and their offset from the start.
        contrast_module: Whether the views pass through the Partial Contrast Module.
        text_model: A Hugging Face encoder to read the instruction. By default the agent's own BERT does.
        freeze_text_model: Leave ``text_model`` as it is, and encode each instruction only once.
        tokenizer: By default ``text_model``'s, or uncased BERT's.
        vocab_size: Words in the agent's own BERT.
        text_positions: Positions in the agent's own BERT.
        max_tokens: Where instructions are cut.
        step_embeddings: How many steps the map can number.
        step_limit: Decisions in an episode. By default 15, and 20 on SOON.
        dropout: Dropout between layers.
        attention_dropout: Dropout on attention weights. By default ``dropout``.
        feature_dropout: Dropout on view and object features.
        text_dropout: Dropout on ``text_model``'s states.
        aligned_start: Start with weights under which views attend to the words that they show. It is for features
            that ``text_model`` embedded, such as captions, and does nothing for those of another width.

    Attributes:
        cuda_graphs: Whether rollouts of small batches replay vlnkit's own modules as CUDA graphs, on a GPU.
    """

    kind = "follower"
    architecture = (
        *("feature_size", "object_feature_size", "hidden_size", "num_heads", "feed_forward_size", "text_layers"),
        *("panorama_layers", "map_layers", "local_layers", "norm_first", "view_layout", "route_nodes"),
        *("text_model", "tokenizer", "vocab_size", "text_positions", "step_embeddings"),
    )
    hparams: Any
    cuda_graphs = True

    def __init__(
        self,
        feature_size: int = 768,
        object_feature_size: int = 0,
        hidden_size: int = 768,
        num_heads: int | None = None,
        feed_forward_size: int | None = None,
        text_layers: int = 9,
        panorama_layers: int = 2,
        map_layers: int = 4,
        local_layers: int = 4,
        norm_first: bool = False,
        view_layout: Literal["views", "sectors"] = "views",
        route_nodes: bool = False,
        contrast_module: bool = True,
        text_model: str | None = None,
        freeze_text_model: bool = True,
        tokenizer: str | None = None,
        vocab_size: int = 30522,
        text_positions: int = 512,
        max_tokens: int = 200,
        step_embeddings: int = 100,
        step_limit: int | None = None,
        dropout: float = 0.1,
        attention_dropout: float | None = None,
        feature_dropout: float = 0.4,
        text_dropout: float = 0.0,
        aligned_start: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.keep_settings()
        self.feature_size, self.object_feature_size = feature_size, object_feature_size
        if hidden_size < 1 or hidden_size % (num_heads or HEAD_WIDTH):
            raise InputError(f"Set num_heads to a number that divides the hidden size, {hidden_size}.")
        if max(map_layers, local_layers) < 1 or (object_feature_size and local_layers < 1):
            raise InputError("The agent needs map_layers or local_layers, and local_layers to choose objects.")
        if step_limit is not None and not 0 < step_limit < step_embeddings:
            raise InputError(f"step_limit must lie between 1 and {step_embeddings - 1}. Raise step_embeddings.")
        if view_layout not in ("views", "sectors"):
            raise InputError(f"view_layout is {view_layout!r}. Choose views or sectors.")
        self.shape = LayerShape(
            hidden_size,
            num_heads or hidden_size // HEAD_WIDTH,
            feed_forward_size or 4 * hidden_size,
            dropout,
            dropout if attention_dropout is None else attention_dropout,
            norm_first,
        )
        self.text_encoder = self.build_text_encoder()
        self.contrast = self.build_contrast()
        self.view_encoder = self.build_view_encoder()
        self.policy = self.build_policy()
        if aligned_start:
            align_with_text(self.text_encoder, self.view_encoder, self.policy)

    def build_text_encoder(self) -> nn.Module:
        """Make the module that turns a list of instructions into states ``[episodes, tokens, H]`` and their mask."""
        given = self.hparams
        vocabulary = Vocabulary(
            given.tokenizer or given.text_model or BERT, min(given.max_tokens, given.text_positions)
        )
        if given.text_model:
            options = (given.text_model, given.freeze_text_model, given.text_positions, given.text_dropout)
            return PretrainedTextEncoder(self.shape, given.text_layers, vocabulary, *options)
        return TextEncoder(self.shape, given.text_layers, vocabulary, given.vocab_size, given.text_positions)

    def build_contrast(self) -> nn.Module:
        """Make the Partial Contrast Module, from ``[..., feature_size]`` to the same shape."""
        return PartialContrastModule(self.feature_size) if self.hparams.contrast_module else nn.Identity()

    def build_view_encoder(self) -> nn.Module:
        """Make the panorama encoder."""
        given, sizes = self.hparams, (self.feature_size, self.object_feature_size)
        return ViewEncoder(self.shape, given.panorama_layers, given.view_layout, *sizes, given.feature_dropout)

    def build_policy(self) -> nn.Module:
        """Make the branches and their heads."""
        given, objects = self.hparams, self.object_feature_size > 0
        return Policy(
            self.shape, given.map_layers, given.local_layers, given.step_embeddings, given.route_nodes, objects
        )

    def encode_text(self, batch: Batch) -> tuple[Tensor, np.ndarray | Tensor]:
        """Give the instructions' states ``[episodes, tokens, H]``, and True for the real tokens. Called once."""
        return self.text_encoder([episode.instruction for episode in batch.episodes])

    def encode_views(self, context: Context, steps: Steps, panoramas: Panoramas) -> Tensor:
        """Give each decision's panorama tokens, ``[D, L, H]``."""
        return self.view_encoder(panoramas, self.contrast)

    def update_map(self, context: Context, steps: Steps, panoramas: Panoramas, views: Tensor) -> Tensor:
        """Take in the new panoramas, and give the embedding of each decision's map nodes, ``[D, N, H]``."""
        return context.sightings.update(steps, views, panoramas.mask)

    def score(self, context: Context, steps: Steps, panoramas: Panoramas, views: Tensor, nodes: Tensor) -> Scores:
        """Give each decision's logits."""
        return self.policy(context.text, steps, panoramas, views, nodes)

    def choose(self, context: Context, steps: Steps, scores: Scores) -> Tensor:
        """Give the slot that each agent picks in a greedy or sampled rollout, ``[D]``."""
        logits = scores.logits.detach()
        if context.mode == "sample":  # the Gumbel-max trick, which an overflow in half precision cannot crash
            logits = logits - torch.empty_like(logits).exponential_().clamp_(min=1e-30).log_()
        return logits.argmax(dim=1)

    def expert(self, context: Context, steps: Steps) -> np.ndarray:
        """Give the slot that each agent should pick, ``[D]``. A training walk ends where this is STOP."""
        on_path = context.mode == "teacher" and context.batch.episodes[0].item.task == "r2r"
        return (next_on_path if on_path else pseudo_demonstrator)(context.batch, steps)

    @property
    def independent_steps(self) -> bool:
        """Whether a known walk's steps may be scored in one pass, and equal panoramas encoded once.

        False as soon as a hook or a module that runs at each step is not vlnkit's own. A subclass that keeps no
        state between steps, and whose panoramas do not read the text, may set this to True.
        """
        modules = (module for name in PARTS[1:] for module in getattr(self, name).modules())
        return not self._overrides(*STEP_HOOKS) and all(map(is_stock, modules))

    def begin(self, batch: Batch, mode: Mode) -> Context:
        """Start a rollout."""
        self.check_scenes(batch.scenes)
        return Context(batch, mode, Text(*self.encode_text(batch)), Sightings(len(batch), self.hparams.route_nodes))

    @accelerated
    def rollout(self, batch: Batch, mode: Mode = "greedy", moves: Sequence[Sequence[str]] | None = None) -> Rollout:
        """Walk a batch's episodes. This needs no Trainer.

        Args:
            batch: From a DataModule, such as ``data.batch("val_unseen")[:8]``.
            mode: ``greedy`` takes the best choice, ``sample`` draws one, and ``teacher`` takes the expert's.
            moves: For each episode, the viewpoints to go to in turn, whatever the mode would choose.
        """
        if mode not in ("greedy", "sample", "teacher") or not len(batch):
            raise InputError("A rollout needs at least one episode, and the mode greedy, sample or teacher.")
        context, independent = self.begin(batch, mode), self.independent_steps
        at_once = independent and (mode == "teacher" or moves is not None)
        share_views = independent and not self.training and not torch.is_grad_enabled()
        return Walker(self, context, share_views).walk("at the end" if at_once else "each step", moves)

    @accelerated
    def dagger_rollouts(self, taught: Batch, sampled: Batch) -> tuple[Rollout, Rollout]:
        """Give a teacher rollout of one batch and a sampled rollout of another.

        The stock agent first walks both without gradients, and then scores all their decisions in one pass.
        """
        if self._overrides(*STEP_HOOKS, "choose", "begin", "rollout") or not self.independent_steps:
            return self.rollout(taught, "teacher"), self.rollout(sampled, "sample")
        return walk_then_score(self, taught, sampled)

    def forward(self, batch: Batch) -> Rollout:
        """Follow each instruction greedily."""
        return self.rollout(batch)

    @torch.no_grad()
    def follow(self, instruction: str, scenes: Scenes, scan: str, start: str, heading: float = 0.0) -> Trajectory:
        """Follow one typed instruction from a viewpoint. ``heading`` is in radians, clockwise from +y."""
        if not instruction.strip():
            raise InputError("The instruction is empty.")
        house = scenes.houses[scan]
        scenes.view_store.require(house)
        if house.viewpoints[house.index(start)] not in house.linked_viewpoints:
            raise InputError(f"No edge leads from {start} in house {scan}. Start elsewhere, or link it.")
        item = Item("r2r", "typed", scan, (start,), heading)
        was_training = self.training
        try:
            return (
                self.eval().rollout(Batch([Episode(item.id, item, Instruction(instruction))], scenes)).trajectories[0]
            )
        finally:
            self.train(was_training)

    def look(self, batch: Batch, steps: Steps) -> Panoramas:
        """Give what the agents see at these decisions."""
        return Panoramas(batch, steps, self.hparams.view_layout, self.object_feature_size > 0, self.device)

    def limit_for(self, batch: Batch) -> int:
        """Give the most decisions in one of this batch's episodes."""
        usual = STEP_LIMITS.get(batch.episodes[0].item.task, 15)
        return self.hparams.step_limit or min(usual, self.hparams.step_embeddings - 1)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if data := self.datamodule:
            trained = data.training_splits() if stage == "fit" else []
            for split in (split for split in data.splits(stage) if split not in trained):
                items = sorted(data.items(split), key=lambda item: (item.scan, item.path[0]))  # as they are evaluated
                self._expect(instruction for item in items for instruction in item.instructions)

    def on_train_start(self) -> None:
        super().on_train_start()
        if isinstance(loader := self.trainer.train_dataloader, TrainingLoader):  # by now with a resumed run's seed
            self._expect(episode.instruction for episode in loader.first_passes())

    def check_scenes(self, scenes: Scenes) -> None:
        super().check_scenes(scenes)
        if self.object_feature_size and scenes.object_store is None:
            raise InputError("The agent chooses objects, but the data has none. Give the DataModule object_features.")
        if scenes.object_feature_size != self.object_feature_size:
            raise InputError(
                f"The model's object_feature_size is {self.object_feature_size}, but the data gives object features "
                f"of width {scenes.object_feature_size}. Set object_feature_size alike on both."
            )

    def _overrides(self, *hooks: str) -> bool:
        return any(getattr(getattr(self, name), "__func__", None) is not getattr(Navigator, name) for name in hooks)

    def _expect(self, instructions: Iterable[Instruction]) -> None:
        if isinstance(self.text_encoder, PretrainedTextEncoder) and self.text_encoder.frozen:
            self.text_encoder.states.expect(instructions)

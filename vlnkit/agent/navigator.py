"""The follower's network, and the hooks through which a rollout calls it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.context import Choosing, Context, NodeEmbedder, Text
from vlnkit.agent.follower import Follower
from vlnkit.agent.losses.contrast import PartialContrastModule
from vlnkit.agent.network.alignment import align_with_text
from vlnkit.agent.network.layers import LayerShape
from vlnkit.agent.network.panorama_encoder import ViewEncoder
from vlnkit.agent.network.policy import Policy
from vlnkit.agent.panoramas import Panoramas, ViewLayout
from vlnkit.agent.rollout import Rollout, Walk
from vlnkit.agent.scores import Scores
from vlnkit.agent.settings import check_choice, check_range
from vlnkit.agent.speed.cuda_graphs import accelerated
from vlnkit.agent.text import PretrainedTextEncoder, TextEncoder, stock_text_encoder
from vlnkit.agent.walking import walk_then_score
from vlnkit.agent.weights.stored import HEAD_WIDTH, StoredFollower
from vlnkit.data.batch import Batch
from vlnkit.env.map_steps import Steps
from vlnkit.errors import InputError
from vlnkit.tasks import SplLength
from vlnkit.utils.progress import say

PARTS = ("text_encoder", "contrast", "view_encoder", "policy")
STEP_HOOKS = ("score_steps", "encode_views", "update_map", "score")
# What each declaration speaks of. It lapses where one of these is replaced without declaring it again.
DECLARATIONS = {
    "independent_steps": {*STEP_HOOKS, *PARTS[1:], *(f"build_{part}" for part in PARTS[1:])},
    "walks_before_scoring": {*STEP_HOOKS, "choose", "begin", "rollout"},
}


class Navigator(Follower, StoredFollower):
    """DUET's policy (Chen et al., 2022). The defaults are the paper's sizes.

    Args:
        feature_size: The width of the view features.
        object_feature_size: The width of the object features. With 0 the agent sees and chooses no objects.
            Otherwise it does so on the tasks that have them.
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
        text_positions: Position embeddings. In a longer instruction, neighbouring tokens share one.
        max_tokens: Where instructions are cut. By default they are read whole.
        step_embeddings: How many steps the map can number.
        step_limit: Decisions in an episode. By default each episode has its task's limit.
        dropout: Dropout between layers.
        attention_dropout: Dropout on attention weights. By default ``dropout``.
        feature_dropout: Dropout on view and object features.
        text_dropout: Dropout on ``text_model``'s states.
        aligned_start: Start with weights under which views attend to the words that they show. It is for features
            that ``text_model`` embedded, such as captions.
        return_to_best_stop: End a greedy walk by going back to where "stop" was likeliest, as DUET does.
        spl_length: SPL's ideal length: the official shortest distance, or DUET's length of the annotated path.
        text_model_revision: ``text_model``'s commit on the Hub. Checkpoints record the one that was loaded.

    Attributes:
        walks_before_scoring: Declares that DAgger's walk may be sampled without gradients, and scored afterwards in
            one pass with the teacher's. It needs ``independent_steps`` too.
    """

    independent_steps = True
    walks_before_scoring = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for declaration, covered in DECLARATIONS.items():
            latest = next(base for base in cls.__mro__ if vars(base).keys() & {declaration, *covered})
            if declaration not in vars(latest):
                setattr(cls, declaration, False)

    def __setattr__(self, name: str, value: Any) -> None:
        for declaration, covered in DECLARATIONS.items():
            if name in covered and hasattr(self, name):
                declarer = next(owner for owner in (self, *type(self).__mro__) if declaration in vars(owner))
                if declarer is Navigator:
                    setattr(self, declaration, False)
        super().__setattr__(name, value)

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
        view_layout: ViewLayout = "views",
        route_nodes: bool = False,
        contrast_module: bool = True,
        text_model: str | None = None,
        freeze_text_model: bool = True,
        tokenizer: str | None = None,
        vocab_size: int = 30522,
        text_positions: int = 512,
        max_tokens: int | None = None,
        step_embeddings: int = 100,
        step_limit: int | None = None,
        dropout: float = 0.1,
        attention_dropout: float | None = None,
        feature_dropout: float = 0.4,
        text_dropout: float = 0.0,
        aligned_start: bool = False,
        return_to_best_stop: bool = True,
        spl_length: SplLength = "shortest",
        text_model_revision: str | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.keep_settings()
        self.feature_size, self.object_feature_size = feature_size, object_feature_size
        check_range(self.hparams, ("feature_size", "hidden_size", "num_heads", "feed_forward_size"), 1)
        check_range(self.hparams, ("text_layers", "panorama_layers", "map_layers", "local_layers"), 0)
        check_range(self.hparams, ("dropout", "attention_dropout", "feature_dropout", "text_dropout"), 0, 1)
        if hidden_size % (num_heads or HEAD_WIDTH):
            raise InputError(f"Set num_heads to a number that divides the hidden size, {hidden_size}.")
        if max(map_layers, local_layers) < 1 or (object_feature_size and local_layers < 1):
            raise InputError("The agent needs map_layers or local_layers, and local_layers to choose objects.")
        if step_limit is not None and not 0 < step_limit < step_embeddings:
            raise InputError(f"step_limit must lie between 1 and {step_embeddings - 1}. Raise step_embeddings.")
        check_choice("view_layout", view_layout, ViewLayout)
        check_choice("spl_length", spl_length, SplLength)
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
        self._aligned = aligned_start and align_with_text(self.text_encoder, self.view_encoder, self.policy)

    def build_text_encoder(self) -> nn.Module:
        """Make the module that turns a list of instructions into states ``[episodes, tokens, H]`` and their mask."""
        return stock_text_encoder(self.shape, self.hparams)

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
        instructions = [episode.instruction for episode in batch.episodes]
        if isinstance(self.text_encoder, PretrainedTextEncoder):
            later = (episode.instruction for each in batch.following() for episode in each.episodes)
            self.text_encoder.read_ahead(instructions, later)
        return self.text_encoder(instructions)

    def encode_views(self, context: Context, steps: Steps, panoramas: Panoramas) -> Tensor:
        """Give each decision's panorama tokens, ``[D, L, H]``."""
        return self.view_encoder(panoramas, self.contrast)

    def update_map(self, context: Context, steps: Steps, panoramas: Panoramas, views: Tensor) -> Tensor:
        """Take in the new panoramas, and give the embedding of each decision's map nodes, ``[D, N, H]``."""
        return context.node_embedder.update(steps, views, panoramas.mask)

    def score(self, context: Context, steps: Steps, panoramas: Panoramas, views: Tensor, nodes: Tensor) -> Scores:
        """Give each decision's logits."""
        return self.policy(context.text, steps, panoramas, views, nodes)

    def begin(self, batch: Batch, mode: Choosing) -> Context:
        """Start a rollout: encode its instructions, and give the context that every hook receives."""
        self.check_scenes(batch.scenes)
        self.check_objects(batch)
        return Context(batch, mode, Text(*self.encode_text(batch)), NodeEmbedder(len(batch), self.hparams.route_nodes))

    def look(self, batch: Batch, steps: Steps) -> Panoramas:
        """Give what the agents see at these decisions."""
        return Panoramas(batch, steps, self.hparams.view_layout, self.object_feature_size > 0, self.device)

    def score_steps(self, context: Context, steps: Steps) -> Scores:
        """Call ``look``, ``encode_views``, ``update_map`` and ``score`` in turn."""
        panoramas = self.look(context.batch, steps)
        if torch.is_grad_enabled():
            context.seen.append((panoramas, slice(None)))
        shared = self.independent_steps and not self.training and not torch.is_grad_enabled()
        views = (self._encode_new_poses if shared else self.encode_views)(context, steps, panoramas)
        return self.score(context, steps, panoramas, views, self.update_map(context, steps, panoramas, views))

    @accelerated
    def dagger_rollouts(self, taught: Batch, sampled: Batch) -> tuple[Rollout, Rollout]:
        """Give a ``teacher`` rollout of one batch and a ``dagger`` rollout of another."""
        if self.independent_steps and self.walks_before_scoring:
            return walk_then_score(self, taught, sampled, self.walks_taken_ahead(taught, sampled))
        return self.rollout(taught, "teacher"), self.rollout(sampled, "dagger")

    def walks_taken_ahead(self, taught: Batch, sampled: Batch) -> tuple[Walk, Walk] | None:
        """Give the two walks, if they are taken together with those of other training steps."""
        return None

    def checked_limits(self, batch: Batch, teaching: bool) -> np.ndarray:
        limits, numbered = super().checked_limits(batch, teaching), self.hparams.step_embeddings
        if limits.max() >= numbered:
            raise InputError(
                f"Episode {batch.episodes[limits.argmax()].instr_id} may take {limits.max()} decisions, but the map "
                f"numbers only {numbered - 1}. Raise step_embeddings to {limits.max() + 1}, or set a lower step_limit."
            )
        return limits

    def idle_settings(self) -> dict[str, str]:
        """Name the settings that do nothing beside the others, each with the reason. ``fit`` refuses them."""
        idle: dict[str, str] = {}
        if isinstance(self.text_encoder, TextEncoder):
            idle |= dict.fromkeys(("freeze_text_model", "text_dropout", "text_model_revision"), "without a text_model")
        if isinstance(self.text_encoder, PretrainedTextEncoder):
            idle["vocab_size"] = "with a text_model"
        if idle and not self._aligned:  # a subclass's own text encoder applies the settings that it likes
            idle["aligned_start"] = "unless the view features are as wide as the states of a text_model"
        if not self.hparams.map_layers:
            idle["route_nodes"] = "without map_layers"
        return idle

    def describe_rollouts(self) -> str:
        """Say in which order training walks and scores."""
        name = type(self).__name__
        if not self.independent_steps:
            return f"Training scores one step after another, since {name} does not declare independent_steps."
        if not self.walks_before_scoring:
            return f"Training scores sampled walks step by step, since {name} does not declare walks_before_scoring."
        return "Training walks first, and then scores all steps in one pass."

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.trainer.is_global_zero:
            say(self.describe_rollouts())

    def _encode_new_poses(self, context: Context, steps: Steps, panoramas: Panoramas) -> Tensor:
        """Encode a panorama only once for all episodes that see it alike."""
        encoded, lengths = context.encoded_poses, panoramas.mask.sum(axis=1)  # the length tells if objects are shown
        poses = list(zip(panoramas.poses, panoramas.handedness.tolist(), lengths.tolist(), strict=True))
        if fresh := {pose: row for row, pose in enumerate(poses) if pose not in encoded}:
            rows = np.array([*fresh.values()])
            part = steps[rows]
            seen = panoramas if len(rows) == len(steps) else self.look(context.batch, part)
            views = self.encode_views(context, part, seen)
            encoded |= {pose: tokens[:length] for pose, tokens, length in zip(fresh, views, lengths[rows], strict=True)}
        return panoramas.packing.pad(torch.cat([encoded[pose] for pose in poses]))

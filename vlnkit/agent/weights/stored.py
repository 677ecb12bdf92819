"""How a follower's weights are stored, loaded and checked."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from vlnkit.agent.text import PretrainedTextEncoder, Vocabulary
from vlnkit.agent.weights.duet_names import duet_settings
from vlnkit.agent.weights.loading import Weights
from vlnkit.training import provenance
from vlnkit.training.checkpoints import read_weights
from vlnkit.training.folders import HERE
from vlnkit.training.module import VLNModule
from vlnkit.training.saved import Saved
from vlnkit.utils.reading import PathLike

HEAD_WIDTH = 64


class StoredFollower(VLNModule):
    """Stores what trains, and names a frozen text model. ``Navigator`` explains the settings."""

    kind = "follower"
    architecture = (
        *("feature_size", "object_feature_size", "hidden_size", "num_heads", "feed_forward_size", "text_layers"),
        *("panorama_layers", "map_layers", "local_layers", "norm_first", "view_layout", "route_nodes"),
        *("text_model", "text_model_revision", "tokenizer", "vocab_size", "text_positions", "step_embeddings"),
    )
    text_encoder: nn.Module
    object_feature_size: int
    _stock_keys: Collection[str]  # vlnkit's own tensors. A file to start from may lack a subclass's others.
    _replaced_parts: tuple[str, ...]  # the prefixes of the parts that a subclass built

    @classmethod
    def from_duet(cls, path: PathLike, **settings: Any) -> Self:
        """Read a fine-tuned or pretraining checkpoint of DUET or ScaleVLN, in eval mode.

        The sizes come from the file. Give ``num_heads`` where it is not ``hidden_size / 64``.
        """
        checkpoint = read_weights(path)
        agent = cls(**duet_settings(checkpoint, path) | settings)
        Weights.of_checkpoint(checkpoint, path).load_into(agent, agent._stock_keys, agent._replaced_parts)
        return agent.eval()

    def load_weights(self, path: PathLike, complete: bool = False, new_features: bool = False) -> None:
        """Take the weights of a vlnkit, DUET or ScaleVLN follower, or of LXMERT or BERT, also from the Hub."""
        if saved := Saved.find(path, self.kind):
            settings = saved.checkpoint["hyper_parameters"]
            self.inherit(saved.stamp, settings, not complete, new_features)
            weights = Weights(saved.name, "a vlnkit follower", self.stored_weights(saved))
            if settings.get("text_model"):
                weights = weights.with_text_model(self)
        else:
            weights = Weights.read(path)
            self.trained_on, self.fingerprints, self.trained_with, self.latest_scores = {}, {}, {}, {}
        weights = replace(weights, state=self._without_published(weights.state))
        renewed = weights.misfit_inputs(self) if new_features else set()
        weights = replace(weights, state={key: value for key, value in weights.state.items() if key not in renewed})
        weights.load_into(self, set(self._stock_keys) - renewed, self._replaced_parts, complete)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        return super().load_state_dict(self._without_published(state_dict), strict, assign)

    def _without_published(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        state = dict(state)
        if isinstance(self.text_encoder, PretrainedTextEncoder):
            self.text_encoder.meet_weights(state, "text_encoder.")
        return state

    @property
    def inputs_read(self) -> tuple[str, ...]:
        return (provenance.VIEWS, provenance.OBJECTS) if self.object_feature_size else (provenance.VIEWS,)

    @property
    def frozen_models(self) -> tuple[str, ...]:
        encoder = self.text_encoder
        return ("text_model",) if isinstance(encoder, PretrainedTextEncoder) and encoder.as_published else ()

    def contents(self) -> dict[str, str]:
        digests = {"tokenizer": vocabulary.digest} if (vocabulary := self._vocabulary) else {}
        encoder = self.text_encoder
        return digests | ({"text_model": encoder.digest} if isinstance(encoder, PretrainedTextEncoder) else {})

    def binding_settings(self, settings: Mapping[str, Any], fine_tuning: bool) -> dict[str, Any]:
        heads = settings.get("num_heads") or settings.get("hidden_size", 0) // HEAD_WIDTH or None
        names = ("norm_first",) if fine_tuning else ("norm_first", "view_layout", "route_nodes")
        return {"num_heads": heads} | {name: settings.get(name) for name in names}

    def write_files(self, folder: Path, settings: dict[str, Any]) -> None:
        super().write_files(folder, settings)
        if vocabulary := self._vocabulary:
            vocabulary.tokenizer.save_pretrained(folder)
            if settings.get("tokenizer") or not settings.get("text_model"):  # a text model's own stays with it
                settings["tokenizer"] = HERE

    @property
    def _vocabulary(self) -> Vocabulary | None:
        """The text encoder's ``vocabulary``. One of a subclass may have none."""
        vocabulary = getattr(self.text_encoder, "vocabulary", None)
        return vocabulary if isinstance(vocabulary, Vocabulary) else None

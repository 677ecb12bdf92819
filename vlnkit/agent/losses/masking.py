"""DUET's two masked pretraining tasks. Both look from the end of the annotated path."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vlnkit.agent.context import Context, NodeEmbedder, Text
from vlnkit.agent.expert import next_on_path
from vlnkit.agent.navigator import Navigator
from vlnkit.agent.network.branches import after_stop
from vlnkit.agent.network.layers import Encoder, initialise
from vlnkit.agent.network.policy import Policy
from vlnkit.agent.panoramas import OBJECT
from vlnkit.agent.speed.layouts import send
from vlnkit.agent.speed.packing import to_tensor
from vlnkit.agent.text import TextEncoder
from vlnkit.agent.walking import walk
from vlnkit.data.batch import Batch
from vlnkit.data.scenes import Scenes
from vlnkit.env.map_steps import Steps
from vlnkit.errors import InputError
from vlnkit.world.geometry import VIEWS


class MaskedWords(nn.Module):
    """Predicts hidden words. The text reads each branch's input through that branch's cross-attention."""

    def __init__(self, agent: Navigator, share: float) -> None:
        super().__init__()
        if not isinstance(agent.text_encoder, TextEncoder):
            raise InputError("The mlm task needs the agent's own text encoder. Leave text_model unset, or drop mlm.")
        self.share, shape = share, agent.shape
        counts = {"map_branch": agent.hparams.map_layers, "local_branch": agent.hparams.local_layers}
        self.layers = nn.ModuleDict({name: Encoder(shape, count).layers for name, count in counts.items() if count})
        self.transform = nn.Sequential(nn.Linear(shape.width, shape.width), nn.GELU(), shape.norm())
        self.bias = nn.Parameter(torch.zeros(agent.hparams.vocab_size))
        initialise(self)

    def forward(self, agent: Navigator, batch: Batch) -> Tensor:
        encoder, device = agent.text_encoder, agent.device
        assert isinstance(encoder, TextEncoder)
        rows = [np.array(encoder.vocabulary.encode(episode.instruction)) for episode in batch.episodes]
        shown, hidden = zip(*(self.hide(row, encoder.vocabulary.mask_id) for row in rows), strict=True)
        text = Text(*encoder.encode_ids(shown))
        places = to_tensor(np.flatnonzero(np.concatenate(hidden)), device)
        states = self.read_path(
            agent, Context(batch, "teacher", text, NodeEmbedder(len(batch), agent.hparams.route_nodes))
        )
        logits = functional.linear(self.transform(states[places]), encoder.words.weight, self.bias)
        return functional.cross_entropy(logits.float(), to_tensor(np.concatenate(rows), device)[places])

    def hide(self, ids: np.ndarray, mask_id: int) -> tuple[np.ndarray, np.ndarray]:
        """Pick at least one word, as BERT does: 80% are masked, 10% replaced and 10% kept. Give ids and picks."""
        chance, fate = torch.rand(2, len(ids)).numpy()
        chance[[0, -1]] = 1  # [CLS] and [SEP]
        picked = (chance < self.share) | (np.arange(len(ids)) == chance.argmin())
        others = np.where(fate < 0.9, torch.randint(len(self.bias), (len(ids),)).numpy(), ids)
        return np.where(picked, np.where(fate < 0.8, mask_id, others), ids), picked

    def read_path(self, agent: Navigator, context: Context) -> Tensor:
        """Give every word's state after it has read the path, ``[words, H]``."""
        policy, text = _policy(agent), context.text
        steps, last = _annotated_walk(agent, context.batch)
        panoramas = agent.look(context.batch, steps)
        views = agent.encode_views(context, steps, panoramas)
        rows, inputs = to_tensor(last, agent.device), {}
        if policy.map_branch:
            nodes = agent.update_map(context, steps, panoramas, views)
            inputs["map_branch"] = policy.map_branch.lay_out(steps[last], nodes[rows])
        if policy.local_branch:
            ends = agent.look(context.batch, steps[last])
            inputs["local_branch"] = policy.local_branch.lay_out(steps[last], ends, views[rows, : ends.mask.shape[1]])
        outputs = []
        for name, layout in inputs.items():
            branch, given = getattr(policy, name), send(layout, agent.device)
            tokens, packing, words = branch.embed(given), given["packing"], text.packing.pack(text.states)
            for cross, layer in zip(branch.cross, self.layers[name].children(), strict=True):
                words = cross(words, text.packing, packing.spread(cross.key_value(tokens)), packing)
                words = layer(words, text.packing, text.packing.key_biases)
            outputs.append(words)
        return torch.stack(outputs).sum(dim=0)


class MaskedRegions(nn.Module):
    """Predicts the classes of blanked views and objects, from the logits that follow their features."""

    def __init__(self, agent: Navigator, share: float, view_classes: int, object_classes: int) -> None:
        super().__init__()
        if agent.hparams.view_layout != "views" or not agent.hparams.local_layers:
            raise InputError("The mrc task needs the local branch and view_layout=views. Drop mrc from the tasks.")
        self.share, self.view_classes, self.object_classes = share, view_classes, object_classes
        self.view_head = agent.shape.head(view_classes)
        separate = agent.object_feature_size and object_classes != view_classes
        self.object_head = agent.shape.head(object_classes) if separate else None
        initialise(self)

    def check_scenes(self, scenes: Scenes) -> None:
        """Refuse features that come without their class logits."""
        for store, size, classes in (
            (scenes.view_store, scenes.feature_size, self.view_classes),
            (scenes.object_store, scenes.object_feature_size, self.object_classes),
        ):
            if store and store.width != size + classes:
                raise InputError(
                    f"The mrc task needs {classes} class logits after the {size} features, but {store.origin} has "
                    f"{store.width} columns. Set {store.kind}_classes, or drop mrc from the tasks."
                )

    def forward(self, agent: Navigator, batch: Batch) -> Tensor:
        scenes, device, branch = batch.scenes, agent.device, _policy(agent).local_branch
        assert branch
        self.check_scenes(scenes)
        context = agent.begin(batch, "teacher")
        steps, last = _annotated_walk(agent, batch)
        steps = steps[last]
        panoramas = agent.look(batch, steps)
        chance = torch.rand(len(steps), VIEWS).numpy()
        blank_views = (chance < self.share) | (chance == chance.min(axis=1, keepdims=True))
        panoramas.view_features = panoramas.view_features * to_tensor(~blank_views[..., None], device)
        is_object = panoramas.kinds == OBJECT
        blank = np.take_along_axis(blank_views, panoramas.sources * ~is_object, axis=1) & panoramas.mask
        if is_object.any():
            blank[is_object] = torch.rand(is_object.sum()).numpy() < self.share
            panoramas.object_features = panoramas.object_features * to_tensor(~blank[is_object][:, None], device)

        layout = branch.lay_out(steps, panoramas, agent.encode_views(context, steps, panoramas))
        states = branch(send(branch.with_text(layout, context.text, steps, after_stop(blank, False)), device))
        total = states.new_zeros((), dtype=torch.float32)
        for objects, head in ((False, self.view_head), (True, self.object_head or self.view_head)):
            rows, columns = np.nonzero(blank & (is_object == objects))
            if len(rows):
                pairs = zip(rows, panoramas.sources[rows, columns], strict=True)
                logits = np.stack([_class_logits(scenes, *panoramas.poses[row][:2], objects)[at] for row, at in pairs])
                predicted = head(states[to_tensor(np.flatnonzero(is_object[blank] == objects), device)])
                classes = to_tensor(logits, device).float().softmax(dim=1)
                total = total + functional.kl_div(predicted.float().log_softmax(dim=1), classes, reduction="sum")
        return total / int(blank.sum())


def _class_logits(scenes: Scenes, scan: str, viewpoint: str, objects: bool) -> np.ndarray:
    if objects and scenes.object_store:
        return scenes.object_store.objects(scan, viewpoint).features[:, scenes.object_feature_size :]
    return scenes.view_store.views(scan, viewpoint)[:, scenes.feature_size :]


def _annotated_walk(agent: Navigator, batch: Batch) -> tuple[Steps, np.ndarray]:
    """Give the decisions along the annotated paths, and the row of each episode's last."""
    steps = walk(batch, agent.checked_limits(batch, teaching=True), lambda steps: next_on_path(batch, steps)).steps
    last = np.zeros(len(batch), int)
    np.maximum.at(last, steps.episode, np.arange(len(steps)))
    return steps, last


def _policy(agent: Navigator) -> Policy:
    if not (agent.independent_steps and isinstance(agent.policy, Policy)):
        raise InputError("The mlm and mrc tasks take a path in one pass, so they need independent_steps. Drop them.")
    return agent.policy

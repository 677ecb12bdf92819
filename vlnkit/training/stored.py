"""How both models are stored and loaded, and what they remember of their training."""

import inspect
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar, Self

import lightning
import msgspec
from lightning import LightningModule, Trainer
from safetensors.torch import save_file
from torch import Tensor, nn

from vlnkit.data.base import VLNDataModule
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError, some
from vlnkit.training import provenance, sharing
from vlnkit.training.checkpoints import FORMAT_VERSION, STAMP, Stamp, check_stamp, read_weights, write_checkpoint
from vlnkit.training.saved import Saved
from vlnkit.utils.class_paths import argument_names, own_name, public_name
from vlnkit.utils.reading import PathLike

WEIGHTS = "model.safetensors"
ONLY_RUNNING: ContextVar[bool] = ContextVar("only_running", default=False)


@contextmanager
def only_running(value: bool = True) -> Iterator[None]:
    """Build modules that are to run trained weights, and so need not ask for what only training uses."""
    token = ONLY_RUNNING.set(value)
    try:
        yield
    finally:
        ONLY_RUNNING.reset(token)


class StoredModule(LightningModule):
    """Writes and reads checkpoints and model folders, and runs only on what it was trained with.

    Attributes:
        kind: What the module's checkpoints hold.
        architecture: The settings that ``--init_from`` takes along with the weights.
        latest_scores: What the present weights scored in validation or a test, for each split.
        trained_on: What made the features on which the weights were trained, where that is known.
        fingerprints: The contents of those features, and of the object lists.
        trained_with: The class and the arguments of the DataModule of that training.
        pre_explored: The held-out houses in which the weights were trained.
        asked_precision: The precision that their run asked for, in which commands then run them.
        feature_size: The width of the view features that the module reads.
    """

    kind: ClassVar[str]
    architecture: ClassVar[tuple[str, ...]] = ()
    feature_size: int

    def __init__(self) -> None:
        super().__init__()
        self.latest_scores: dict[str, dict[str, float]] = {}
        self.trained_on: provenance.Sources = {}
        self.fingerprints: dict[str, dict[str, str]] = {}
        self.trained_with: dict[str, Any] = {}
        self.pre_explored: set[str] = set()
        self.asked_precision: str | int | None = None

    @property
    def inputs_read(self) -> tuple[str, ...]:
        """The kinds of features and lists that the module reads when it runs."""
        return (provenance.VIEWS,)

    @property
    def frozen_models(self) -> tuple[str, ...]:
        """The settings that name a pretrained model whose weights are not stored."""
        return ()

    def contents(self) -> dict[str, str]:
        """Digest each tokenizer and pretrained model on which the weights depend."""
        return {}

    def binding_settings(self, settings: Mapping[str, Any], fine_tuning: bool) -> dict[str, Any]:
        """Pick the settings under which alone the weights mean what they learnt, though they would fit others."""
        return {}

    def write_files(self, folder: Path, settings: dict[str, Any]) -> None:
        """Write the weights and the tokenizer into a model folder, and point ``settings`` at what it holds."""
        # Copies, since safetensors refuses tensors that share memory.
        save_file({key: value.cpu().contiguous().clone() for key, value in self.state_dict().items()}, folder / WEIGHTS)

    def read_files(self, folder: Path, settings: Mapping[str, Any]) -> dict[str, Tensor]:
        """Give the weights in a model folder that was written with these settings."""
        return read_weights(folder / WEIGHTS)

    def load_weights(self, path: PathLike, complete: bool = False, new_features: bool = False) -> None:
        """Take the weights of a checkpoint, a model folder or a Hub name, and none of its settings.

        Args:
            path: Where they are.
            complete: They are to run as they are. Refuse them if any that inference uses is lacking.
            new_features: Accept other features than the weights were trained on, with a new input layer if their
                width differs, and another text model.
        """
        raise NotImplementedError

    @property
    def attached_trainer(self) -> Trainer | None:
        """The Trainer, if the module has been given to one."""
        try:
            return self.trainer
        except RuntimeError:
            return None

    def keep_settings(self) -> None:
        """Turn paths and tuples among the saved hyperparameters into plain data, which loads safely."""
        settings = dict(self.hparams)
        for name, value in settings.items():
            if isinstance(value, os.PathLike | tuple):
                settings[name] = list(value) if isinstance(value, tuple) else os.fspath(value)
        self.save_hyperparameters(settings)

    def note_training_data(self, data: VLNDataModule) -> None:
        """Remember the data on which training is about to start."""
        self.check_scenes(data.scenes)  # again, since a resumed checkpoint arrives after setup
        if self.trainer.ckpt_path:
            provenance.check_inputs({}, self.fingerprints, data.scenes, [provenance.LISTS])
        self.trained_on = provenance.feature_sources(data.scenes)
        for kind, houses in provenance.fingerprints(data.scenes).items():
            self.fingerprints[kind] = self.fingerprints.get(kind, {}) | houses
        self.trained_with = describe_data(data)
        self.pre_explored |= data.pre_explored_houses()

    def check_scenes(self, scenes: Scenes) -> None:
        """Refuse features that do not fit the model, or that are not those of its training."""
        if scenes.feature_size != self.feature_size:
            raise InputError(
                f"The model reads view features of width {self.feature_size}, but the data gives "
                f"{scenes.feature_size}. Set feature_size alike on both."
            )
        provenance.check_inputs(self.trained_on, self.fingerprints, scenes, self.inputs_read)

    def check_contents(self, trained: Mapping[str, str]) -> None:
        """Refuse a tokenizer or a pretrained model that differs from the one whose digest was stored."""
        for name, digest in (self.contents() if trained else {}).items():
            if trained.get(name, digest) != digest:
                raise InputError(
                    f"The {name} is not the one that these weights were trained with: its contents differ. "
                    "Name that one, or a copy of it."
                )

    def inherit(
        self, stamp: Stamp, settings: Mapping[str, Any], fine_tuning: bool = False, new_features: bool = False
    ) -> None:
        """Check that stored weights mean the same in this module, and take over what they remember."""
        own = self.binding_settings(self.hparams, fine_tuning)
        for name, value in self.binding_settings(settings, fine_tuning).items():
            if None not in (value, own.get(name)) and value != own[name]:
                raise InputError(f"The weights were trained with {name}={value}, not {own[name]}. Set it so here too.")
        self.pre_explored |= set(stamp.pre_explored)
        self.asked_precision = None if fine_tuning else stamp.options.trainer.get("precision")
        self.latest_scores = {}
        if new_features:
            self.trained_on, self.fingerprints, self.trained_with = {}, {}, {}
        else:
            self.check_contents(stamp.contents)
            self.trained_on, self.fingerprints, self.trained_with = stamp.features, stamp.fingerprints, stamp.data

    def on_before_zero_grad(self, optimizer: Any) -> None:
        self.latest_scores = {}  # the weights are about to change

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(STAMP, {}).update(
            format_version=FORMAT_VERSION,
            kind=self.kind,
            class_path=public_name(type(self)),
            features=self.trained_on,
            fingerprints=self.fingerprints,
            contents=self.contents(),
            pre_explored=sorted(self.pre_explored),
            scores=self._whole_split_scores(),
            data=self.trained_with,
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.inherit(check_stamp(checkpoint, self.kind), checkpoint["hyper_parameters"])

    def save(self, path: PathLike) -> None:
        """Write the weights and settings, without a Trainer, as a checkpoint for ``load_from_checkpoint``."""
        write_checkpoint(self.as_checkpoint(), path)

    def as_checkpoint(self) -> dict[str, Any]:
        """Give what ``save`` writes."""
        checkpoint = {
            "state_dict": self.state_dict(),
            "hyper_parameters": dict(self.hparams),
            "pytorch-lightning_version": lightning.__version__,
        }
        self.on_save_checkpoint(checkpoint)
        return checkpoint

    def save_pretrained(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write a folder to share, with the trained weights, the settings, the tokenizer and a model card.

        Args:
            folder: A new or empty folder.
            overwrite: Replace a model folder that is there.
        """
        sharing.write_folder(self, folder, overwrite)

    def push_to_hub(self, name: str, private: bool = True, overwrite: bool = False, token: str | None = None) -> str:
        """Upload what ``save_pretrained`` writes to the Hugging Face Hub, and give the commit's address.

        Args:
            name: The repository, as ``owner/name``.
            private: Whether a new repository is hidden from others.
            overwrite: Add a commit to a repository that exists.
            token: By default the one from ``hf auth login``.
        """
        return sharing.push(self, name, private, overwrite, token)

    @classmethod
    def from_pretrained(
        cls, name: PathLike, revision: str | None = None, *, trust: bool = False, **settings: Any
    ) -> Self:
        """Load a model folder, a Hub repository or a checkpoint, in eval mode.

        Args:
            name: The path, or ``owner/name``.
            revision: A branch, tag or commit on the Hub.
            trust: Import the model's class even if it is not vlnkit's. A subclass that this is called on needs none.
            settings: Replace the stored ones.
        """
        saved = Saved.open(name, cls.kind, revision, trust)
        return (saved.module_class(cls) if own_name(public_name(cls)) else cls).restore(saved, settings).eval()

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = "cpu", **settings: Any) -> Self:  # type: ignore[override]
        """Rebuild a module of this class from its checkpoint. ``settings`` replace the stored ones."""
        strict = settings.pop("strict", True) is not False
        settings.pop("weights_only", None)  # always so
        saved = Saved.open(checkpoint_path, cls.kind, trust=True)  # nothing that it names is imported here
        return cls.restore(saved, settings, strict).to(map_location or "cpu")

    @classmethod
    def restore(cls, saved: Saved, settings: Mapping[str, Any], strict: bool = True) -> Self:
        """Build the module that was stored, with its weights. ``settings`` replace the stored ones."""
        stored = saved.settings_under(settings)
        if inspect.getfullargspec(cls.__init__).varkw is None:  # a subclass that takes only some fixes the others
            stored = {name: value for name, value in stored.items() if name in argument_names(cls)}
        try:
            with only_running():
                module = cls(**stored | dict(settings))
        except TypeError as error:
            writer = saved.stamp.class_path
            raise InputError(f"{saved.name} holds a {writer}, which {cls.__name__} cannot rebuild: {error}") from error
        checkpoint = saved.checkpoint | {"state_dict": module.stored_weights(saved)}
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"], strict=strict)
        module.latest_scores = {} if settings else saved.stamp.scores  # other settings could score otherwise
        return module

    def stored_weights(self, saved: Saved) -> dict[str, Tensor]:
        """Give the weights of a checkpoint or a model folder."""
        if saved.path.is_dir():
            return self.read_files(saved.path, saved.checkpoint["hyper_parameters"])
        if not isinstance(state := saved.checkpoint.get("state_dict"), dict):
            raise InputError(f"{saved.name} is damaged: it holds no weights.")
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        expected = self.state_dict()
        places = every_tensor(self) | expected
        check_shapes(state_dict, places, "The checkpoint")
        if strict and (missing := [key for key in expected if key not in state_dict]):
            raise InputError(f"The checkpoint lacks {some(missing)}. It is damaged, or from a model with other parts.")
        if strict and (unknown := [key for key in state_dict if key not in places]):
            raise InputError(f"The model has no place for the checkpoint's {some(unknown)}. Use the same settings.")
        return super().load_state_dict(state_dict, strict=False, assign=assign)

    def _whole_split_scores(self) -> dict[str, dict[str, float]]:
        if trainer := self.attached_trainer:
            limits = (trainer.limit_val_batches, trainer.limit_test_batches)
            if any(limit and not (isinstance(limit, float) and limit == 1) for limit in limits):
                return {}
        return {
            split: {name: value for name, value in scores.items() if math.isfinite(value)}
            for split, scores in self.latest_scores.items()
        }


def every_tensor(module: nn.Module) -> dict[str, Tensor]:
    """Give all that a module has a place for, also the frozen weights that its ``state_dict`` leaves out."""
    return dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))


def check_shapes(found: Mapping[str, Tensor], expected: Mapping[str, Tensor], source: object) -> None:
    """Refuse weights of another size than the model's."""
    for key, tensor in found.items():
        if key in expected and tensor.shape != expected[key].shape:
            raise InputError(
                f"{source} does not fit the model: {key} is {list(tensor.shape)} there and "
                f"{list(expected[key].shape)} here. Give the model the sizes that the weights were trained with."
            )


def describe_data(data: VLNDataModule) -> dict[str, Any]:
    """Give a DataModule as plain data, which a checkpoint can hold safely."""
    arguments = msgspec.json.decode(msgspec.json.encode(dict(data.hparams), enc_hook=str))
    root = str(Path(data.root).expanduser().absolute())
    return {"class_path": public_name(type(data)), "init_args": arguments | {"root": root}}

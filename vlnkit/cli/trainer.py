"""``vlnkit fit``, ``validate``, ``test`` and ``predict``."""

import argparse
import logging
import os
import re
import traceback
import warnings
from pathlib import Path
from typing import Any, NoReturn

import torch
import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from vlnkit.agent.ensemble import WALKING_SETTINGS, Ensemble
from vlnkit.agent.navigator import Navigator
from vlnkit.cli.main import TRAINER_COMMANDS
from vlnkit.cli.option_order import layered_arguments
from vlnkit.cli.options import add_overwrite_option
from vlnkit.cli.run_summary import summarise_run
from vlnkit.cli.trained import add_trust_option
from vlnkit.data.base import VLNDataModule
from vlnkit.errors import InputError
from vlnkit.files.root import require_root
from vlnkit.recipes import recipe_names, shipped_settings
from vlnkit.training.callbacks import KeepCheckpoints, KeepOptions, WritePredictions
from vlnkit.training.cluster import is_alone_among_tasks, requeued_checkpoint, retire_requeue_files
from vlnkit.training.module import VLNModule
from vlnkit.training.progress import ReportScores, ShowProgress
from vlnkit.training.run_folder import RunFolder
from vlnkit.training.saved import Saved
from vlnkit.training.stored import only_running
from vlnkit.utils.class_paths import import_from_working_folder
from vlnkit.utils.precision import PRECISIONS, default_device, fastest_dtype
from vlnkit.utils.progress import say

# Lightning's remarks that do not apply: our loaders resume exactly, and frozen models are meant to be in eval mode.
NOT_FOR_OUR_USERS = (
    "LightningCLI's args parameter",
    "You're resuming from a checkpoint that ended before the epoch ended",
    r"Found \d+ module\(s\) in eval mode",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    "`broadcast_buffers` is deprecated",
    r"The number of training batches \(\d+\) is smaller than the logging interval",
    "TPU available",
    ".*Tip:",
)
BATCH_LIMITS = [f"limit_{stage}_batches" for stage in ("train", "val", "test", "predict")]


class Parser(LightningArgumentParser):
    """Reports a wrong option without the page-long list of all the right ones."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:  # the parser of one class, whose caller may try another reading
            super().error(message, ex)
        if isinstance(ex, InputError):
            raise ex
        raise InputError(f"{message}\n`{self.prog} --help` lists the options, and the recipes for --config.")


class TrainerCLI(LightningCLI):
    """LightningCLI for one command, with the weights' sources, a split and an output file among its options."""

    model: VLNModule
    datamodule: VLNDataModule

    def __init__(self, command: str, arguments: list[str]) -> None:
        self.command, self.arguments = command, arguments
        # typing's cache turns these into Union[float, int] if another package wrote that first. The parser would
        # then read 1 batch as 1.0, which is all of them.
        Trainer.__init__.__annotations__.update(dict.fromkeys(BATCH_LIMITS, int | float | None))
        super().__init__(
            VLNModule,
            VLNDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            seed_everything_default=0,
            trainer_defaults={"num_sanity_val_steps": 0, "enable_model_summary": False},
            parser_class=Parser,
            parser_kwargs={
                "prog": f"vlnkit {command}",
                "description": TRAINER_COMMANDS[command],
                "epilog": f"--config takes a file or a shipped recipe: {', '.join(recipe_names())}.",
            },
            args=layered_arguments(command, arguments),
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        use = "to resume" if self.command == "fit" else "to run, vlnkit's or DUET's, or a model folder or Hub name"
        parser.add_argument("--ckpt_path", type=str | None, help=f"The checkpoint {use}.")
        parser.add_argument("--init_from", type=str | None, help="Take only the weights of this file or model.")
        add_trust_option(parser)
        if self.command == "fit":
            parser.add_argument("--new_features", type=bool, default=False, help="Fine-tune on other features.")
        else:
            parser.add_argument("--split", type=str | None, help="A split, or an annotation file.")
            together = "More followers, which walk as one with --ckpt_path's, on its data."
            parser.add_argument("--ensemble", type=str, nargs="+", default=[], metavar="CKPT", help=together)
        if self.command == "predict":
            parser.add_argument("--out", type=str | None, help="The file to write.")
            recorded = "Also record a follower's probabilities at each step, for `vlnkit show`."
            parser.add_argument("--probabilities", type=bool, default=False, help=recorded)
        if self.command in ("fit", "predict"):
            add_overwrite_option(parser)

    def before_instantiate_classes(self) -> None:
        config = self.config
        if self.command == "predict" and not config.out:
            raise InputError("Name the file to write with --out FILE.")
        if config.get("new_features") and config.init_from is None and config.ckpt_path is None:
            raise InputError("--new_features says how to take the weights of --init_from. Give that too.")
        if config.get("new_features") and config.ckpt_path is not None and self._flags().new_features:
            raise InputError("A resumed run keeps its features. For --new_features, give the file to --init_from.")
        if split := config.get("split"):
            key = "val_splits" if self.command == "validate" else f"{self.command}_split"
            config.data.init_args[key] = [split] if self.command == "validate" else split
        # Absolute, so that the checkpoint finds its data from any working folder.
        root = Path(config.data.init_args.root).expanduser().absolute()
        require_root(root)  # before a model is fetched and loaded
        config.data.init_args.root = str(root)
        if self.command == "fit":
            self._prepare_folder()
        elif self.command == "predict" and rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            data = self.parser.instantiate_classes(Namespace(data=config.data)).data
            inputs = [config.ckpt_path, config.init_from, *config.ensemble, *self._flags().config]
            self._writer().check_files(data, inputs)

    def _flags(self) -> argparse.Namespace:
        """Give what the command line itself says, where that matters beside what the options come to."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("-c", "--config", action="append", default=[])
        parser.add_argument("--new_features")
        add_trust_option(parser)
        return parser.parse_known_args(self.arguments)[0]

    def _writer(self) -> WritePredictions:
        return WritePredictions(self.config.out, self.config.probabilities, self.config.overwrite)

    def _prepare_folder(self) -> None:
        """Refuse a folder that is in use before a model is loaded, and decide what a SLURM job resumes."""
        config = self.config
        if config.trainer.fast_dev_run:
            return
        folder = RunFolder(config.trainer.default_root_dir or ".")
        if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            with folder.claim():
                pass  # KeepCheckpoints holds it, in whichever process trains
        if own := requeued_checkpoint(folder.path):
            config.ckpt_path, config.init_from = str(own), None
        elif config.ckpt_path is None and SLURMEnvironment.detect():
            retire_requeue_files(folder.path)

    def instantiate_classes(self) -> None:
        with only_running(self.command != "fit"):
            super().instantiate_classes()

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init.trainer
        callbacks = [] if given.callbacks is None else given.callbacks
        kwargs["callbacks"] = callbacks = list(callbacks) if isinstance(callbacks, list) else [callbacks]
        device = torch.device("cpu") if given.accelerator == "cpu" else default_device()
        if given.accelerator == "auto":
            kwargs["accelerator"] = device.type
        if given.precision is None:
            kwargs["precision"] = PRECISIONS[fastest_dtype(device)]
        if given.logger is None and not given.barebones:
            kwargs["logger"] = self.command == "fit" and CSVLogger(given.default_root_dir or ".", name="logs")
        if isinstance(given.val_check_interval, int) and given.check_val_every_n_epoch == 1:
            kwargs["check_val_every_n_epoch"] = None  # count the interval across epochs
        if is_alone_among_tasks() and not given.plugins:
            kwargs["plugins"] = [LightningEnvironment()]
        if given.enable_progress_bar is not False and not given.barebones and not _first(callbacks, ProgressBar):
            callbacks.append(ShowProgress())
        if self.command == "fit":
            options = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
            del options["overwrite"], options["trust"]  # asked of one command, and not of whoever reuses its options
            callbacks += [KeepOptions(options), ReportScores()]
            if (
                given.enable_checkpointing is not False
                and not given.barebones
                and not _first(callbacks, KeepCheckpoints)
            ):
                callbacks.append(KeepCheckpoints())
            if keeper := _first(callbacks, KeepCheckpoints):
                keeper.overwrite |= self.config.overwrite
        if self.command == "predict":
            callbacks.append(self._writer())
        trainer = super().instantiate_trainer(**kwargs)
        self._check_trainer(trainer)
        return trainer

    def _check_trainer(self, trainer: Trainer) -> None:
        """Refuse what Lightning would quietly do in another way than it was asked."""
        if (
            self.command == "fit"
            and str(self.config.trainer.precision) in ("16", "16-mixed")
            and trainer.precision != "16-mixed"
        ):
            raise InputError("A CPU cannot train in 16-mixed. Set --trainer.precision to bf16-mixed or 32.")
        tasks, asked = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)), trainer.num_devices * trainer.num_nodes
        if trainer.world_size != asked or tasks not in (1, asked):
            raise InputError(
                f"The job has {max(tasks, trainer.world_size)} tasks, but --trainer.devices and --trainer.num_nodes "
                f"come to {asked}. Start one task for each device, with srun."
            )

    def _ensemble(self) -> Ensemble:
        if not isinstance(self.model, Navigator):
            raise InputError("Only followers can walk as an ensemble. Leave out --ensemble.")
        walking = {name: self.model.hparams.get(name) for name in WALKING_SETTINGS}
        others = [Saved.open(path, self.model.kind, trust=self._flags().trust) for path in self.config.ensemble]
        return Ensemble([self.model, *(saved.module_class(Navigator).restore(saved, walking) for saved in others)])

    def _drop_idle_recipe_settings(self) -> None:
        """Turn off what a shipped recipe sets, where the user's changes make it idle. What the user sets is refused."""
        flagged = {
            re.split(r"[.=]", flag.replace("init_args.", ""))[1]
            for flag in self.arguments
            if flag.startswith("--model.")
        }
        shipped = shipped_settings(self._flags().config) - flagged
        for name, default, reason in self.model.idle_changes():
            if name in shipped:
                self.model.hparams[name] = default
                say(f"Leaving out the recipe's {name}, which does nothing {reason}.")
        self.model.keep_settings()

    def run(self) -> None:
        """Load the weights and run the command."""
        checkpoint, start = self.config.ckpt_path, self.config.init_from
        if self.command != "fit":
            self.model.load_weights(checkpoint if start is None else start, complete=True)
            if self.config.ensemble:
                self.model = self._ensemble()
            options: dict[str, Any] = {"return_predictions": False} if self.command == "predict" else {}
        else:
            if checkpoint is None:
                self._drop_idle_recipe_settings()
            if start is not None:
                self.model.load_weights(start, new_features=self.config.new_features)
            options = {"ckpt_path": checkpoint and Path(checkpoint).expanduser(), "weights_only": True}
        getattr(self.trainer, self.command)(self.model, datamodule=self.datamodule, **options)
        if self.command == "fit" and self.trainer.is_global_zero and not self.config.trainer.fast_dev_run:
            say(summarise_run(self.trainer, self.datamodule))


def _first(callbacks: list[Any], kind: type) -> Any:
    return next((callback for callback in callbacks if isinstance(callback, kind)), None)


def main(command: str, arguments: list[str]) -> None:
    """Run one of the Trainer's commands."""
    import_from_working_folder()
    logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_news)
    for start in NOT_FOR_OUR_USERS:
        warnings.filterwarnings("ignore", start)
    try:
        TrainerCLI(command, arguments).run()
    except Exception as error:
        if (refusal := _as_refusal(error)) is None:
            raise
        raise refusal from None


def _as_refusal(error: BaseException) -> Exception | None:
    """Give the one-line form of an error that the user can mend."""
    if isinstance(error, InputError | OSError):
        return error
    if isinstance(error, torch.OutOfMemoryError):
        return InputError(
            "The device ran out of memory. Lower --data.batch_size and raise --trainer.accumulate_grad_batches "
            "by the same factor, or lower --data.eval_batch_size."
        )
    if isinstance(error, ValueError) and error.__cause__ and (cause := _as_refusal(error.__cause__)):
        return cause  # the parser wraps a constructor's refusal in a page of detail
    frames = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    lightning_refuses = isinstance(error, ValueError | RuntimeError | ImportError | AttributeError) and any(
        name.startswith("lightning.") for name in frames[-1:]
    )
    return (
        InputError(" ".join(str(error).split()))
        if lightning_refuses or isinstance(error, MisconfigurationException)
        else None
    )


def _is_news(record: logging.LogRecord) -> bool:
    return not re.match("|".join(NOT_FOR_OUR_USERS), record.getMessage())

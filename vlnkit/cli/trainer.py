"""``vlnkit fit``, ``validate``, ``test`` and ``predict``."""

import logging
import re
import warnings
from pathlib import Path
from typing import Any, NoReturn

import torch
import yaml
from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from vlnkit.cli.main import TRAINER_COMMANDS
from vlnkit.cli.option_order import layered_arguments
from vlnkit.data.modules import VLNDataModule
from vlnkit.errors import InputError
from vlnkit.files.root import require_root
from vlnkit.recipes import recipe_names
from vlnkit.training.callbacks import EpochProgress, KeepCheckpoints, KeepOptions, ReportScores, WritePredictions
from vlnkit.training.module import VLNModule
from vlnkit.utils.class_paths import import_from_working_folder
from vlnkit.utils.precision import PRECISIONS, default_device, fastest_dtype

# Lightning's remarks that do not apply: our loaders resume exactly, and frozen models are meant to be in eval mode.
NOT_FOR_OUR_USERS = (
    "LightningCLI's args parameter",
    "You're resuming from a checkpoint that ended before the epoch ended",
    r"Found \d+ module\(s\) in eval mode",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    "`broadcast_buffers` is deprecated",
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
        self.command = command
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
        use = "resume" if self.command == "fit" else "run: vlnkit's, or DUET's"
        parser.add_argument("--ckpt_path", type=str | None, help=f"The checkpoint to {use}.")
        parser.add_argument("--init_from", type=str | None, help="Take only the weights of this file or model.")
        if self.command == "fit":
            parser.add_argument("--new_features", type=bool, default=False, help="Fine-tune on other features.")
        else:
            parser.add_argument("--split", type=str | None, help="A split, or an annotation file.")
        if self.command == "predict":
            parser.add_argument("--out", type=str | None, help="The file to write.")
            recorded = "Also record a follower's probabilities at each step, for `vlnkit show`."
            parser.add_argument("--probabilities", type=bool, default=False, help=recorded)

    def before_instantiate_classes(self) -> None:
        config = self.config
        if self.command == "predict" and (not config.out or Path(config.out).is_dir()):
            raise InputError("Name the file to write with --out FILE.")
        if split := config.get("split"):
            key = "val_splits" if self.command == "validate" else f"{self.command}_split"
            config.data.init_args[key] = [split] if self.command == "validate" else split
        # Absolute, so that the checkpoint finds its data from any working folder.
        root = Path(config.data.init_args.root).expanduser().absolute()
        require_root(root)  # before a model is fetched and loaded
        config.data.init_args.root = str(root)

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:  # the parser wraps a constructor's refusal in a page of detail
            if isinstance(error.__cause__, InputError | OSError | torch.OutOfMemoryError):
                raise error.__cause__ from None
            raise

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init.trainer
        callbacks = [] if given.callbacks is None else given.callbacks
        kwargs["callbacks"] = callbacks = list(callbacks) if isinstance(callbacks, list) else [callbacks]
        device = torch.device("cpu") if given.accelerator == "cpu" else default_device()
        if given.accelerator == "auto":
            kwargs["accelerator"] = device.type
        if given.precision is None:
            kwargs["precision"] = PRECISIONS[fastest_dtype(device)]
        if given.logger is None:
            kwargs["logger"] = self.command == "fit" and CSVLogger(given.default_root_dir or ".", name="logs")
        if isinstance(given.val_check_interval, int) and given.check_val_every_n_epoch == 1:
            kwargs["check_val_every_n_epoch"] = None  # count the interval across epochs
        if self.command == "fit":
            options = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
            callbacks += [KeepOptions(options), ReportScores()]
            if given.enable_checkpointing is not False and not any(isinstance(c, KeepCheckpoints) for c in callbacks):
                callbacks.append(KeepCheckpoints())
            if given.enable_progress_bar is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
                callbacks.append(EpochProgress())
        if self.command == "predict":
            callbacks.append(WritePredictions(self.config.out, self.config.probabilities))
        try:
            return super().instantiate_trainer(**kwargs)
        except ValueError as error:
            raise InputError(str(error)) from None

    def run(self) -> None:
        """Load the weights and run the command."""
        checkpoint, start = self.config.ckpt_path, self.config.init_from
        if self.command != "fit":
            self.model.load_weights(checkpoint if start is None else start, complete=True)
            options: dict[str, Any] = {"return_predictions": False} if self.command == "predict" else {}
        else:
            if start is not None:
                self.model.load_weights(start, new_features=self.config.new_features)
            options = {"ckpt_path": checkpoint, "weights_only": True}
        getattr(self.trainer, self.command)(self.model, datamodule=self.datamodule, **options)


def main(command: str, arguments: list[str]) -> None:
    """Run one of the Trainer's commands."""
    import_from_working_folder()
    logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_news)
    for start in NOT_FOR_OUR_USERS:
        warnings.filterwarnings("ignore", start)
    try:
        TrainerCLI(command, arguments).run()
    except MisconfigurationException as error:
        raise InputError(str(error)) from None
    except torch.OutOfMemoryError:
        raise InputError(
            "The device ran out of memory. Lower --data.batch_size and raise --trainer.accumulate_grad_batches "
            "by the same factor, or lower --data.eval_batch_size."
        ) from None


def _is_news(record: logging.LogRecord) -> bool:
    return not re.match("|".join(NOT_FOR_OUR_USERS), record.getMessage())

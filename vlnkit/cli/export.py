"""Write a trained model as a folder to share: its weights, settings and tokenizer, and a model card.

With --data.root DIR it first validates the model, so that the card has fresh scores.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlnkit.cli.options import add_overwrite_option
from vlnkit.cli.trained import model_parser, open_model, parse_with_settings, usual_data
from vlnkit.utils.progress import say

if TYPE_CHECKING:
    from vlnkit.training.module import VLNModule
    from vlnkit.training.saved import Saved


def main(arguments: list[str]) -> None:
    parser = model_parser("export", __doc__, "model")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add_overwrite_option(parser)
    options = parse_with_settings(parser, arguments)

    from vlnkit.training.module import VLNModule
    from vlnkit.training.sharing import check_folder

    check_folder(options.out, options.overwrite, options.checkpoint)
    saved, module = open_model(options, VLNModule)
    if options.data or options.data_settings:
        _validate(saved, module, options)
    module.save_pretrained(options.out, options.overwrite)
    size = sum(file.stat().st_size for file in options.out.expanduser().rglob("*"))
    unscored = "" if module.latest_scores else " Its card has no scores: add --data.root DIR to measure them."
    say(f"Wrote {options.out} ({size / 1e6:.1f} MB).{unscored}")


def _validate(saved: "Saved", module: "VLNModule", options: argparse.Namespace) -> None:
    """Score the module, and have its folder name the data on which that was done."""
    from lightning import Trainer

    from vlnkit.training.stored import describe_data
    from vlnkit.utils.precision import PRECISIONS, default_device, fastest_dtype

    named, settings = options.data, options.data_settings
    if not (named or saved.stamp.data):
        usual = usual_data(saved.stamp.kind, saved.settings, saved.name)
        named, settings = usual["class_path"], usual.get("init_args", {}) | settings
    data_class, arguments = saved.data_arguments(settings, named)
    device, data = default_device(), data_class(**arguments)
    precision: Any = saved.stamp.options.trainer.get("precision") or PRECISIONS[fastest_dtype(device)]
    trainer = Trainer(accelerator=device.type, devices=1, precision=precision, logger=False)
    module.latest_scores = {}
    trainer.validate(module, data, verbose=False)
    module.trained_with = describe_data(data)

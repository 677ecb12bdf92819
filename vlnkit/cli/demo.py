"""Generate houses, train a small follower and a small speaker, turn the loop once, and write a report. Offline."""

import argparse
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vlnkit.cli.options import add_overwrite_option
from vlnkit.utils.progress import say


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vlnkit demo", description=__doc__)
    parser.add_argument(
        "--out", type=Path, default="vlnkit-demo", metavar="DIR", help="where to write (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, help="decides the houses and the training (default: 0)")
    add_overwrite_option(parser)
    options = parser.parse_args(arguments)
    if options.seed < 0:
        parser.error("--seed cannot be negative")
    options.out.expanduser().mkdir(parents=True, exist_ok=True)  # a bad place fails before the slow imports

    say("The demo takes about two minutes.")
    from vlnkit.demo.run import REPORT, run_demo

    with _quiet_on_one_thread():
        metrics = run_demo(options.out, options.seed, options.overwrite)
    print(f"Follower in unseen houses: SR {metrics['val_unseen/sr']:.1f} (untrained: {metrics['untrained/sr']:.1f})")
    print(f"Speaker in unseen houses: CIDEr {metrics['val_unseen/cider']:.2f}")
    more, same = metrics["loop/with/sr"], metrics["loop/without/sr"]
    print(f"One turn of the loop: SR {more:.1f} with generated data, {same:.1f} after as many steps without")
    print(f"Open {options.out / REPORT}")


@contextmanager
def _quiet_on_one_thread() -> Iterator[None]:
    """Silence the libraries' notices. One thread is enough for these models, and makes the scores repeatable."""
    import torch
    from transformers.utils import logging as transformers_logging

    with ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        lightning = logging.getLogger("lightning.pytorch")
        undo.callback(lightning.setLevel, lightning.level)
        lightning.setLevel(logging.WARNING)
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if transformers_logging.is_progress_bar_enabled():
            undo.callback(transformers_logging.enable_progress_bar)
            transformers_logging.disable_progress_bar()
        yield

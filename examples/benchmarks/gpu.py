"""Run every GPU test and benchmark, on generated data. It needs a clone, the dev extra and 24 GB.

python examples/benchmarks/gpu.py
"""

import subprocess
import sys
import time
from pathlib import Path

import torch

FOLDER = Path(__file__).parent
COMMANDS = [
    ["-m", "pytest", "-q", "-n", "4", "-k", "gpu", "tests/agent", "tests/speaker"],
    [FOLDER / "follower.py"],
    [FOLDER / "follower_scale.py"],
    [FOLDER / "speaker_adversarial.py", "--batches", "1", "24"],
]


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("Torch finds no GPU here. The other scripts in this folder also run on a CPU.")
    start = time.perf_counter()
    failures = sum(
        subprocess.run([sys.executable, *command], cwd=FOLDER.parents[1]).returncode != 0 for command in COMMANDS
    )
    print(f"{len(COMMANDS) - failures} of {len(COMMANDS)} commands succeeded, in {time.perf_counter() - start:.0f} s.")
    sys.exit(failures)


if __name__ == "__main__":
    main()

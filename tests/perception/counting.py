"""A job whose model only adds up pixels, and notes each call in a file. Other processes import it."""

import os
from functools import partial

from vlnkit.perception.jobs import Job
from vlnkit.world import Houses


class Counting:
    def __init__(self, root, device):
        self.source, self.log = {"model": "sum"}, root / "calls.txt"

    def __call__(self, views, place):
        with self.log.open("a") as file:
            file.write(f"{os.getpid()} {place[1]}\n")
        return views.sum().item()


def calls(root):
    return [line.split() for line in (root / "calls.txt").read_text().splitlines()]


def run(root, worker=Counting, out="out", devices=1):
    job = Job.over(root / "scans", Houses(root / "connectivity"), size=(32, 24), devices=devices, accelerator="cpu")
    with job.completed(partial(worker, root), root / out, int | None) as (results, _):
        return dict(results)

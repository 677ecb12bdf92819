"""Run a model over every viewpoint: decoding ahead of it, on several devices, and resuming where a run stopped."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

import torch
from lightning.fabric import Fabric
from torch import Tensor
from tqdm import tqdm

from vlnkit.errors import InputError, MissingFileError, some
from vlnkit.jobs.journal import Journal
from vlnkit.jobs.launching import choose_devices, run_on_devices
from vlnkit.perception.images import ImageFolder
from vlnkit.perception.panoramas import Panorama, ReadyViews
from vlnkit.utils.outputs import check_output
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike
from vlnkit.world.geometry import VIEW_SIZE, Size
from vlnkit.world.house import Houses

Place = tuple[str, str]  # a scan and a viewpoint
DECODERS = 4  # threads for each device, and so the number of panoramas in memory
FAULTS_SHOWN = 20
MEMORY_ADVICE = "Run again with a lower --batch-size, or a language model in --4bit."


class Worker(Protocol):
    """A model on a device. ``source`` holds all that decides its results."""

    source: dict[str, Any]

    def __call__(self, views: Tensor, place: Place, /) -> object:
        """Give the result for uint8 views ``[36, 3, height, width]``."""
        ...


@dataclass(frozen=True)
class Job:
    """The pictures to go through, and the hardware to do it on.

    Attributes:
        devices: How many GPUs to use, or processes on a CPU. By default all GPUs.
        accelerator: ``cpu`` or ``cuda``. By default the GPU if there is one.
    """

    images: ImageFolder
    houses: Houses
    scans: Sequence[str]
    devices: int | None = None
    accelerator: str | None = None

    @classmethod
    def over(
        cls, folder: PathLike, houses: Houses, scans: Sequence[str] = (), size: Size = VIEW_SIZE, **hardware: Any
    ) -> Self:
        """Plan a job for ``scans``, or else for each house that has a folder of pictures.

        If there is only one house, ``folder`` may hold its pictures directly.
        """
        images, wanted = ImageFolder(folder, size), list(dict.fromkeys(scans)) or houses.names()
        present = [scan for scan in wanted if (images.path / scan).is_dir()]
        if len(wanted) == 1 and not present and images.path.is_dir():
            return cls(ImageFolder(folder, size, one_house=True), houses, wanted, **hardware)
        absent = [scan for scan in wanted if scan not in present]
        if not present or (scans and absent):
            raise MissingFileError(
                f"{folder} has no folder for {some(absent) or f'any house of {houses.folder}'}. It needs one for "
                "each house, named after it. If it holds the pictures of one house, name that house with --houses."
            )
        if absent:
            say(f"Leaving out {len(absent)} of {len(wanted)} houses, which have no folder in {folder}: {some(absent)}.")
        return cls(images, houses, present, **hardware)

    @property
    def places(self) -> dict[str, Place]:
        """Every viewpoint, under its key in a store."""
        return {f"{scan}_{name}": (scan, name) for scan in self.scans for name in self.houses[scan].viewpoints}

    @contextmanager
    def completed(self, build: Callable[[torch.device], Worker], out: PathLike) -> Iterator[Journal]:
        """Run the job for a new output, and yield its full journal, which goes once the block has written ``out``."""
        check_output(out)
        self.run(build, journal := Journal(out))
        yield journal
        journal.discard()

    def run(self, build: Callable[[torch.device], Worker], journal: Journal) -> None:
        """Fill the journal with what it lacks.

        Raises:
            InputError: After all the rest is done, if some viewpoints could not be read.
        """
        places = self.places
        pending = [(key, place) for key, place in places.items() if key not in journal]
        if len(pending) < len(places):
            say(f"Resuming: {len(places) - len(pending):,} of {len(places):,} viewpoints are done.")
        journal.take_faults()
        # The shares are fixed before the launch, so the processes never have to wait for each other.
        work = partial(self._work, build=build, journal=journal, pending=pending)
        run_on_devices(work, *choose_devices(self.devices, self.accelerator), journal.write_fault, MEMORY_ADVICE)
        faults, missing = journal.take_faults(), sum(key not in journal for key in places)
        if faults or missing:
            raise InputError(
                f"{journal.out} is not written yet, and lacks {missing:,} of {len(places):,} viewpoints:\n"
                + "".join(f"  {fault}\n" for fault in faults[:FAULTS_SHOWN])
                + ("  ... and the others named above.\n" if len(faults) > FAULTS_SHOWN else "")
                + f"Mend this and run the same command again. What is done is kept in {journal.folder}."
            )

    def _work(
        self,
        fabric: Fabric,
        build: Callable[[torch.device], Worker],
        journal: Journal,
        pending: list[tuple[str, Place]],
    ) -> None:
        worker = build(fabric.device)
        journal.begin(worker.source | {"view_size": self.images.size})
        share = dict(pending[fabric.global_rank :: fabric.world_size])
        # Shares are equal, so the first one's time left is the job's.
        title = f"Device 1 of {fabric.world_size}" if fabric.world_size > 1 else None
        steps = tqdm(self._decoded(share), title, len(share), unit="viewpoint", disable=not fabric.is_global_zero)
        for key, decoding in steps:
            try:
                panorama = decoding.result()
            except InputError as error:
                say(f"\nSkipped: {error}")
                journal.write_fault(key, str(error))
                continue
            with torch.inference_mode():
                journal.write(key, worker(panorama.views(self.images.size, fabric.device), share[key]))

    def _decoded(self, places: dict[str, Place]) -> Iterator[tuple[str, Future[Panorama | ReadyViews]]]:
        """Yield the viewpoints in order, while threads decode the next few."""
        ahead: deque[tuple[str, Future[Panorama | ReadyViews]]] = deque()
        with ThreadPoolExecutor(DECODERS) as pool:
            for key, (scan, viewpoint) in places.items():
                ahead.append((key, pool.submit(self.images.read, self.houses[scan], viewpoint)))
                if len(ahead) > DECODERS:
                    yield ahead.popleft()
            yield from ahead

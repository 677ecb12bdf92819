"""Run a model over every viewpoint: decoding ahead of it, on several devices, and resuming where a run stopped."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from vlnkit.errors import InputError, MissingFileError, some
from vlnkit.jobs.journal import Journal, name_of
from vlnkit.jobs.launching import Devices, Results
from vlnkit.perception.images import ImageFolder
from vlnkit.perception.panoramas import Panorama, ReadyViews
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike
from vlnkit.world.geometry import VIEW_SIZE, Size
from vlnkit.world.house import Houses

Place = tuple[str, str]  # a scan and a viewpoint
DECODERS = 4  # threads for each device, and so the number of panoramas in memory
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

    @contextmanager
    def completed(
        self, build: Callable[[torch.device], Worker], out: PathLike, schema: Any, other_inputs: str = ""
    ) -> Iterator[tuple[Iterator[tuple[str, Any]], dict[str, Any]]]:
        """Run or resume the job. Its journal goes once the block has written ``out``.

        Args:
            build: Loads the model.
            out: Beside which the journal lies.
            schema: The type of a viewpoint's result.
            other_inputs: A digest of what the results depend on, other than the model and the panoramas.

        Yields:
            Each ``<scan>_<viewpoint>`` with its result, and what made them.
        """
        journal, places = Journal(out), {}
        for scan in self.scans:
            house = self.houses[scan]
            for name, rotation in zip(house.viewpoints, house.rotations.tolist(), strict=True):
                # A viewpoint whose heading or pictures have changed since an earlier run is done again.
                places[f"{scan}_{name}-{name_of(rotation, self.images.stamps(scan, name), other_inputs)}"] = scan, name
        work = partial(self._work, build, journal, places)
        Devices.choose(self.devices, self.accelerator).fill(journal, places, work, "viewpoints", MEMORY_ADVICE)
        yield zip(map("_".join, places.values()), journal.results(places, schema), strict=True), journal.source
        journal.discard()

    def _work(
        self,
        build: Callable[[torch.device], Worker],
        journal: Journal,
        places: dict[str, Place],
        device: torch.device,
        keys: list[str],
    ) -> Results:
        worker = build(device)
        journal.begin(worker.source | {"view_size": self.images.size})
        for key, decoding in self._decoded({key: places[key] for key in keys}):
            try:
                panorama = decoding.result()
            except InputError as error:
                yield key, error
            else:
                with torch.inference_mode():
                    yield key, worker(panorama.views(self.images.size, device), places[key])

    def _decoded(self, places: dict[str, Place]) -> Iterator[tuple[str, Future[Panorama | ReadyViews]]]:
        """Yield the viewpoints in order, while threads decode the next few."""
        ahead: deque[tuple[str, Future[Panorama | ReadyViews]]] = deque()
        with ThreadPoolExecutor(DECODERS) as pool:
            for key, (scan, viewpoint) in places.items():
                ahead.append((key, pool.submit(self.images.read, self.houses[scan], viewpoint)))
                if len(ahead) > DECODERS:
                    yield ahead.popleft()
            yield from ahead

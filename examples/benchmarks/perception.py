"""Time the cutting of views, and the whole feature pipeline against its bare backbone, on generated skyboxes.

Targets: 36 views in under 0.1 s on 2 cores, and 90% of the bare backbone's throughput.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import compare, print_machine

from vlnkit.perception.image_features import ViewEmbedder
from vlnkit.perception.images import SKYBOXES, ImageFolder
from vlnkit.perception.jobs import Job
from vlnkit.perception.panoramas import Skybox
from vlnkit.perception.presets import BACKBONES, BackboneChoice
from vlnkit.utils.precision import default_device
from vlnkit.world import House, Houses
from vlnkit.world.geometry import VIEW_SIZE, VIEWS, level_camera


def write_house(root: Path, viewpoints: int) -> House:
    """Write strips of Matterport's size, with about as much detail as photographs."""
    names, random = [f"point{number}" for number in range(viewpoints)], np.random.default_rng(0)
    rotations = np.stack([level_camera(heading) for heading in random.uniform(0, 6, viewpoints)])
    house = House("house", names, random.random((viewpoints, 3)), np.ones((viewpoints, viewpoints), bool), rotations)
    house.save(root)
    (root / "house" / SKYBOXES).mkdir(parents=True)
    for name in names:
        strip = Image.fromarray(random.integers(256, size=(128, 768, 3), dtype=np.uint8)).resize((3072, 512))
        strip.save(root / "house" / SKYBOXES / f"{name}_skybox_small.jpg", quality=90)
    return house


def time_cutting(images: ImageFolder, house: House, device: torch.device) -> None:
    faces = list(np.random.default_rng(0).integers(256, size=(6, 512, 512, 3), dtype=np.uint8))
    jobs = {  # reading one pixel waits for a GPU
        "cut from decoded faces": lambda: Skybox(faces, house.rotations[0]).views(VIEW_SIZE, device)[0, 0, 0, 0].item(),
        "decode the strip and cut": lambda: images.read(house, "point0").views(VIEW_SIZE, device)[0, 0, 0, 0].item(),
    }
    compare("36 views of 640x480", jobs, repeats=11)


def time_pipeline(job: Job, choice: BackboneChoice, device: torch.device) -> None:
    """Time a whole job, less loading the model, and as many bare passes, over input that is ready on the device."""
    embedder = ViewEmbedder(choice, device)
    backbone, viewpoints = embedder.backbone, len(job.houses["house"])
    views = job.images.read(job.houses["house"], "point0").views(VIEW_SIZE, device)
    prepared = backbone.prepare(views)

    @torch.inference_mode()
    def bare() -> None:
        for _ in range(viewpoints):
            backbone.forward(prepared).cpu()

    def pipeline() -> None:
        with job.completed(lambda device: embedder, job.images.path / "views", object):
            pass

    backbone.embed(views[:4])  # warms up
    timings = compare(f"{choice.name}, {viewpoints} panoramas", {"bare": bare, "pipeline": pipeline}, 1, warm_up=False)
    speeds = {name: viewpoints * VIEWS / timing.wall for name, timing in timings.items()}
    print(
        f"\nThe pipeline does {speeds['pipeline']:.1f} views/s, which is {speeds['pipeline'] / speeds['bare']:.1%} of "
        f"the bare backbone's ({timings['bare'].cpu / timings['pipeline'].cpu:.1%} by CPU time)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="google/vit-base-patch16-224", help="default: %(default)s")
    parser.add_argument("--viewpoints", type=int, default=2, help="use hundreds on a GPU (default: %(default)s)")
    options = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        house = write_house(Path(folder), options.viewpoints)
        job, device = Job.over(folder, Houses(folder), devices=1), default_device()
        time_cutting(job.images, house, device)
        time_pipeline(job, BACKBONES.get(options.backbone, BackboneChoice(options.backbone)), device)


if __name__ == "__main__":
    main()

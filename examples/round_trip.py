"""Add a task: follow an R2R instruction and then walk back, with a score for reaching the turning point.

cd examples
vlnkit fit --config r2r-captions --data round_trip.RoundTripDataModule --data.root DIR
vlnkit predict --ckpt_path runs/r2r-captions/best.ckpt --data round_trip.RoundTripDataModule \
    --split val_unseen --out walks.json
vlnkit score walks.json --root DIR --task round_trip.RoundTrip
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vlnkit.data import VLNDataModule
from vlnkit.tasks import Task, Walk, register
from vlnkit.world import House, Instruction, Item


@register
class RoundTrip(Task):
    """A split is read from RoundTrip/RoundTrip_<split>.json or, where there is none, made from R2R's."""

    name = "round-trip"
    splits = ("train", "val_seen", "val_unseen")
    made_from = "r2r"
    step_limit = 30
    revisits = True
    score_names = ("tl", "ne", "turned", "sr", "ndtw")
    selection_score = "ndtw"

    def make_items(self, items: Sequence[Item], houses: Mapping[str, House]) -> list[Item]:
        return [
            replace(
                item,
                task=self.name,
                path=item.path + item.path[-2::-1],
                instructions=tuple(Instruction(f"{text} Then go back to the start.") for text in item.references),
            )
            for item in items
        ]

    def measure(self, walk: Walk) -> dict[str, float]:
        scores = super().measure(walk)
        turning_point = walk.item.path[len(walk.item.path) // 2]
        turned = walk.distance(turning_point, walk.trajectory.viewpoints) < 3
        # An agent that never leaves also ends at the start, and must not succeed.
        return scores | {"turned": 100 * turned, "sr": scores["sr"] * turned}


class RoundTripDataModule(VLNDataModule):
    task = RoundTrip.name

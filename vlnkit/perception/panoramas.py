"""Cut a panorama into the 36 views that the Matterport3D simulator renders.

A camera's own axes are x to the right, y down and z forward, which is the middle of a skybox's face 3 and of an
equirectangular image. Each view has an opposite one, whose rays are its own, reversed and upside down. So only 18 views
are traced, and each ray is followed both ways.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vlnkit.world.geometry import COLUMNS, ROWS, VERTICAL_FIELD, VIEW_ELEVATIONS, VIEW_HEADINGS, VIEWS, Size

HALF_TURN = COLUMNS // 2


@dataclass(frozen=True)
class ReadyViews:
    """Views that are cut already, as uint8 RGB ``[36, height, width, 3]``."""

    images: np.ndarray

    def views(self, size: Size, device: torch.device) -> Tensor:
        """Give the views, which were read at this size."""
        return torch.from_numpy(self.images).to(device).movedim(-1, 1)


class Panorama:
    """Everything around a camera.

    Args:
        image: All directions in one picture, as uint8 RGB ``[rows, columns, 3]``.
        opposite: The same, but each pixel shows what lies the other way.
        rotation: From the camera's axes to the house's, ``[3, 3]``.
    """

    def __init__(self, image: np.ndarray, opposite: np.ndarray, rotation: np.ndarray) -> None:
        # OpenCV samples four channels twice as fast as three.
        self.sides = [cv2.cvtColor(side, cv2.COLOR_RGB2RGBA) for side in (image, opposite)]
        self.rotation = rotation

    def locate(self, rays: Tensor) -> tuple[Tensor, Tensor]:
        """Give the column and the row at which rays ``[3, ...]`` meet the picture."""
        raise NotImplementedError

    def views(self, size: Size, device: torch.device) -> Tensor:
        """Give uint8 RGB ``[36, 3, height, width]``."""
        return self.cut_with_opencv(size) if device.type == "cpu" else self.cut_with_torch(size, device)

    def cut_with_torch(self, size: Size, device: torch.device) -> Tensor:
        """Cut all views in one batch."""
        by_column, by_row = (term.to(device) for term in self._rays(size))
        texture = torch.cat([torch.from_numpy(side).to(device)[..., :3] for side in self.sides], dim=2)
        places = torch.stack(self.locate(by_column + by_row), dim=-1).flatten(0, 1)
        grid = (2 * places + 1) / places.new_tensor([texture.shape[1], texture.shape[0]]) - 1
        textures = texture.movedim(-1, 0).float().expand(len(grid), -1, -1, -1)
        pixels = functional.grid_sample(textures, grid, padding_mode="border", align_corners=False)
        along, against = pixels.round_().byte().unflatten(0, (ROWS, HALF_TURN)).chunk(2, dim=2)
        return torch.cat([along, against.flip(0, 3)], dim=1).flatten(0, 1)

    def cut_with_opencv(self, size: Size) -> Tensor:
        """Cut the same views on a CPU, where ``grid_sample`` takes three times as long."""
        by_column, by_row = self._rays(size)
        views = np.empty((ROWS, COLUMNS, size[1], size[0], 3), np.uint8)
        for row in range(ROWS):
            # A view at a time stays in the cache, and six in a run keep the two libraries' threads apart.
            places = [self.locate(by_column[:, row, turn] + by_row[:, row, turn]) for turn in range(HALF_TURN)]
            for turn, (x, y) in enumerate(places):
                along, against = (
                    cv2.remap(side, x.numpy(), y.numpy(), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
                    for side in self.sides
                )
                cv2.cvtColor(along, cv2.COLOR_RGBA2RGB, dst=views[row, turn])
                cv2.cvtColor(cv2.flip(against, 0), cv2.COLOR_RGBA2RGB, dst=views[-1 - row, turn + HALF_TURN])
        return torch.from_numpy(views).flatten(0, 1).movedim(-1, 1)

    def _rays(self, size: Size) -> tuple[Tensor, Tensor]:
        """Give the traced rays in the camera's axes, as terms ``[3, 3, 6, 1, width]`` and ``[3, 3, 6, height, 1]``."""
        traced = np.arange(VIEWS).reshape(ROWS, COLUMNS)[:, :HALF_TURN]
        heading, elevation = VIEW_HEADINGS[traced], VIEW_ELEVATIONS[traced]
        level = np.cos(elevation)
        forward = np.stack([np.sin(heading) * level, np.cos(heading) * level, np.sin(elevation)])
        right = np.stack([np.cos(heading), -np.sin(heading), np.zeros_like(heading)])
        axes = (forward, right, np.cross(forward, right, axis=0))
        forward, right, down = (np.tensordot(self.rotation.T, axis, 1)[..., None, None] for axis in axes)
        focal_length = size[1] / 2 / math.tan(VERTICAL_FIELD / 2)
        columns, rows = ((np.arange(count) + 0.5 - count / 2) / focal_length for count in size)
        return torch.from_numpy(forward + right * columns).float(), torch.from_numpy(down * rows[:, None]).float()


class Skybox(Panorama):
    """Matterport's six faces, each uint8 RGB ``[side, side, 3]``."""

    def __init__(self, faces: Sequence[np.ndarray], rotation: np.ndarray) -> None:
        # Each gets a border of its own pixels, so that nothing blends across a seam.
        bordered = (cv2.copyMakeBorder(face, 1, 1, 1, 1, cv2.BORDER_REPLICATE) for face in faces)
        up, back, left, front, right, down = bordered
        # A column for each axis, with its two faces mirrored so that a ray and its reverse meet them at one place.
        positive = np.hstack([cv2.flip(right, 1), cv2.flip(down, 1), front])
        negative = np.hstack([cv2.flip(left, -1), up, cv2.flip(back, 0)])
        super().__init__(np.vstack([positive, negative]), np.vstack([negative, positive]), rotation)
        self.side = len(faces[0])

    def locate(self, rays: Tensor) -> tuple[Tensor, Tensor]:
        x, y, z = rays
        length_x, length_y, length_z = rays.abs()
        # Masks of floats: on a CPU, choosing with lerp is several times faster than with torch.where.
        on_x = torch.maximum(length_y, length_z).le_(length_x)
        on_y = length_y.ge_(length_z).gt_(on_x)
        longest, across, down = z.lerp(x, on_x).lerp_(y, on_y), x.lerp(z, on_x), y.lerp(z, on_y)
        cell, middle = self.side + 2, (self.side + 1) / 2
        column = on_x.mul_(-2 * cell).sub_(on_y, alpha=cell).add_(2 * cell + middle)
        row = longest.sign().mul_(-cell / 2).add_(cell / 2 + middle)
        return column.addcdiv_(across, longest, value=self.side / 2), row.addcdiv_(down, longest, value=self.side / 2)


class Equirectangular(Panorama):
    """A picture of 360 by 180 degrees, as uint8 RGB ``[height, 2 * height, 3]``."""

    def __init__(self, image: np.ndarray, rotation: np.ndarray) -> None:
        self.height = len(image)
        sides = (image, np.roll(image[::-1], self.height, axis=1))
        wrapped, opposite = (cv2.copyMakeBorder(side, 0, 0, 1, 1, cv2.BORDER_WRAP) for side in sides)
        super().__init__(wrapped, opposite, rotation)

    def locate(self, rays: Tensor) -> tuple[Tensor, Tensor]:
        x, y, z = rays
        pixels_per_radian = self.height / math.pi
        column = torch.atan2(x, z).mul_(pixels_per_radian).add_(self.height + 0.5)
        return column, torch.atan2(y, torch.hypot(x, z)).mul_(pixels_per_radian).add_((self.height - 1) / 2)

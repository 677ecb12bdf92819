"""The three stages of training, and what changes from step to step within them."""

import math
from dataclasses import dataclass
from typing import Literal

from vlnkit.errors import InputError
from vlnkit.training.optimizing import rate_share

Stage = Literal["generator", "discriminator", "adversarial"]


@dataclass(frozen=True)
class Stages:
    """The length of each stage in optimiser steps, which are counted from 0."""

    generator: int
    discriminator: int
    adversarial: int

    def __post_init__(self) -> None:
        if min(self.generator, self.discriminator, self.adversarial) < 0 or not self.total:
            raise InputError(
                "generator_steps, discriminator_steps and adversarial_steps cannot be negative, or all be 0."
            )

    @property
    def total(self) -> int:
        """The steps of all stages."""
        return self.generator + self.discriminator + self.adversarial

    def locate(self, step: int) -> tuple[Stage, int, int]:
        """Give a step's stage, its place in that stage, and the stage's length. Later steps count as the last."""
        step = min(step, self.total - 1)
        if step < self.generator:
            return "generator", step, self.generator
        if step < self.generator + self.discriminator:
            return "discriminator", step - self.generator, self.discriminator
        return "adversarial", step - self.generator - self.discriminator, self.adversarial

    def rate(self, step: int, warmup: float, decay: bool, adversarial_factor: float) -> float:
        """Give what multiplies the learning rates. Each stage warms up, and decays, on its own."""
        stage, place, length = self.locate(step)
        share = rate_share(place, rise=warmup * length, end=length if decay else math.inf)
        return share * (adversarial_factor if stage == "adversarial" else 1)

    def temperature(self, step: int, first: float, last: float) -> float:
        """Give the Gumbel-softmax temperature, which moves geometrically from the stage's first step to its last."""
        _, place, length = self.locate(step)
        return first * (last / first) ** (place / max(1, length - 1))

"""What a model asks of its DataModule."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataNeeds:
    """A model gives this as its ``data_needs``.

    Attributes:
        feature_size: The width of the view features that it reads. None leaves that to the data.
        object_feature_size: The same for the object features.
        passes: How many batches of episodes one training step takes.
        describes_items: Whether it is evaluated on each item, as a speaker is, and not on each instruction.
    """

    feature_size: int | None = None
    object_feature_size: int | None = None
    passes: int = 1
    describes_items: bool = False

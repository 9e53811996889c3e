"""Making weights for `fused`: build an `example` of each of an image's `COPIES`, then `train`."""

from saliency_tasks.methods.fused.training.examples import COPIES, example
from saliency_tasks.methods.fused.training.loop import EPOCHS, train

__all__ = ["COPIES", "EPOCHS", "example", "train"]

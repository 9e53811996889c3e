"""Each network's first weights, and its schedules from the backbone and from trained weights."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from saliency_tasks.models.pretrained import MOBILENET, dinov2_weights
from saliency_tasks.training.loop import Schedule
from saliency_tasks.training.networks import Large, Network, Small
from saliency_tasks.training.onnx_file import weights_in

_TUNING_EPOCHS = (2, 40)  # the fewest and the most
_TUNING_RATE = 0.35  # of the rates from the backbone


class Design(NamedTuple):
    """Attributes:
    from_backbone: The schedule that made the shipped weights.
    tuning_pictures: How many to show in fine-tuning, which takes two cores a few minutes.
    """

    network: type[Network]
    from_backbone: Schedule
    tuning_pictures: int

    @property
    def side(self) -> int:
        return max(self.from_backbone.sides.values())

    def fine_tuning(self, images: int) -> Schedule:
        fewest, most = _TUNING_EPOCHS
        full = self.from_backbone
        return replace(
            full,
            epochs=min(max(round(self.tuning_pictures / images), fewest), most),
            batch=full.batch // 2,
            sides={0: self.side},
            backbone_rate=_TUNING_RATE * full.backbone_rate,
            decoder_rate=_TUNING_RATE * full.decoder_rate,
            invent=False,
        )

    def first_network(self, trained: Path | None, *, backbone: str | None, seed: int) -> Network:
        """With the weights of a `trained` ONNX file, or else only the pretrained ones.

        `backbone` is a folder that stands in for the model hub, with the larger backbone.
        """
        torch.manual_seed(seed)
        network, is_large = self.network(), self.network is Large
        weights = dinov2_weights(backbone) if is_large else {}
        if trained:
            weights |= weights_in(trained)
        else:
            pretrained = MOBILENET.load(None if is_large else backbone)
            weights |= {f"mobilenet.{name}": array for name, array in pretrained.items()}
        network.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()}, strict=False)
        return network


DESIGNS = {
    "neural": Design(
        Small,
        Schedule(
            epochs=16,
            batch=16,
            sides={0: 224, 0.45: 288, 0.75: 320},
            backbone_rate=1e-3,
            decoder_rate=3e-3,
        ),
        tuning_pictures=2700,
    ),
    "neural-large": Design(
        Large,
        Schedule(
            epochs=2.25, batch=8, sides={0: 256, 0.6: 352}, backbone_rate=7e-4, decoder_rate=2e-3
        ),
        tuning_pictures=450,
    ),
}

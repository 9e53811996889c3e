"""Each network's first weights, and its schedules from the backbone and from trained weights."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from saliency_tasks.models.pretrained import MOBILENET, dinov2_weights
from saliency_tasks.training.batches import Schedule
from saliency_tasks.training.networks import Large, Network, Small
from saliency_tasks.training.onnx_file import weights_in

_TUNING_EPOCHS = (2, 40)  # the fewest and the most


class Design(NamedTuple):
    """Attributes:
    from_backbone: The schedule that made the shipped weights.
    tuning: That of fine-tuning, but for its epochs.
    tuning_pictures: How many to show in fine-tuning, which takes two cores a few minutes.
    """

    network: type[Network]
    from_backbone: Schedule
    tuning: Schedule
    tuning_pictures: int

    @property
    def side(self) -> int:
        return max(self.from_backbone.sides.values())

    def fine_tuning(self, images: int) -> Schedule:
        fewest, most = _TUNING_EPOCHS
        epochs = min(max(round(self.tuning_pictures / images), fewest), most)
        return replace(self.tuning, epochs=epochs)

    def first_network(self, trained: Path | None, *, backbone: str | None, seed: int) -> Network:
        """With the weights of a `trained` ONNX file, or else only the pretrained ones.

        `backbone` is a folder with DINOv2, in place of the model hub.
        """
        torch.manual_seed(seed)
        network = self.network()
        weights = dinov2_weights(backbone) if self.network is Large else {}
        if trained:
            weights |= weights_in(trained)
        else:
            weights |= {f"mobilenet.{name}": array for name, array in MOBILENET.load().items()}
        network.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()}, strict=False)
        return network


DESIGNS = {
    "neural": Design(
        Small,
        Schedule(
            16,
            batch=16,
            sides={0: 224, 0.45: 288, 0.75: 320},
            backbone_rate=1e-3,
            decoder_rate=3e-3,
        ),
        Schedule(0, batch=8, sides={0: 320}, backbone_rate=3.5e-4, decoder_rate=1e-3, invent=False),
        tuning_pictures=1300,
    ),
    "neural-large": Design(
        Large,
        Schedule(2.25, batch=8, sides={0: 256, 0.6: 352}, backbone_rate=7e-4, decoder_rate=2e-3),
        Schedule(0, batch=4, sides={0: 352}, backbone_rate=2.5e-4, decoder_rate=7e-4, invent=False),
        tuning_pictures=270,
    ),
}

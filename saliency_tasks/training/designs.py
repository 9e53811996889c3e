"""Each network's first weights, and its schedules from the backbone and from trained weights."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from saliency_tasks.arrays import Array
from saliency_tasks.models.pretrained import MOBILENET, dinov2_weights
from saliency_tasks.training.batches import Schedule
from saliency_tasks.training.networks import Large, Network, Small, Teacher
from saliency_tasks.training.onnx_file import weights_in

_TUNING_EPOCHS = (2, 40)  # the fewest and the most


class Design(NamedTuple):
    """Attributes:
    from_backbone: The schedule that made the shipped weights, on a GPU.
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
            network.mobilenet.thaw()
        _load(network, weights)
        return network

    def teacher(self) -> Teacher | None:
        """For a training from the backbone."""
        if self.network is Large:
            return None
        _load(teacher := Teacher(), dinov2_weights())
        return teacher


def _load(module: torch.nn.Module, weights: dict[str, Array]) -> None:
    module.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()}, strict=False)


DESIGNS = {
    "neural": Design(
        Small,
        Schedule(100, batch=64, sides={0: 256, 0.4: 320}, backbone_rate=7e-4, decoder_rate=2e-3),
        Schedule(0, batch=8, sides={0: 320}, backbone_rate=3.5e-4, decoder_rate=1e-3, invent=False),
        tuning_pictures=2700,
    ),
    "neural-large": Design(
        Large,
        Schedule(20, batch=32, sides={0: 352}, backbone_rate=7e-4, decoder_rate=2e-3),
        Schedule(0, batch=4, sides={0: 352}, backbone_rate=2.5e-4, decoder_rate=7e-4, invent=False),
        tuning_pictures=450,
    ),
}

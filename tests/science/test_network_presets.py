"""Each preset beside the steps that its authors take, in the libraries that they use."""

import numpy as np
import pytest
from PIL import Image
from skimage import data, transform

from saliency_tasks import relight
from saliency_tasks.models.framing import PRESETS

torch = pytest.importorskip("torch")
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
BILINEAR = Image.Resampling.BILINEAR


def interpolated(planes, size):
    tensor = torch.tensor(planes, dtype=torch.float32)[None]
    return torch.nn.functional.interpolate(tensor, size, mode="bilinear")[0].numpy()


def stretched(values):
    return (values - values.min()) / np.ptp(values)


def u2net_input(image):
    small = transform.resize(image, (320, 320), mode="constant")
    return ((small / small.max() - MEAN) / STD).transpose(2, 0, 1)


def u2net_map(output, shape):
    levels = Image.fromarray(stretched(output) * 255).convert("L")
    return np.asarray(levels.resize(shape[::-1], BILINEAR))


def isnet_input(image):
    return interpolated(image.transpose(2, 0, 1), (1024, 1024)).astype(np.uint8) / 255 - 0.5


def isnet_map(output, shape):
    return (stretched(interpolated(output[None], shape)[0]) * 255).astype(np.uint8)


def birefnet_input(image):
    small = np.asarray(Image.fromarray(image).resize((1024, 1024), BILINEAR))
    return ((small / 255 - MEAN) / STD).transpose(2, 0, 1)


def birefnet_map(output, shape):
    levels = (torch.tensor(output).sigmoid() * 255).byte().numpy()
    return np.asarray(Image.fromarray(levels).resize(shape[::-1]))


AUTHORS = {
    "u2net": (u2net_input, u2net_map),
    "isnet": (isnet_input, isnet_map),
    "rmbg": (isnet_input, isnet_map),
    "birefnet": (birefnet_input, birefnet_map),
}
PHOTOS = {"small": data.chelsea(), "large": np.tile(data.coffee(), (3, 4, 1))}


@pytest.mark.parametrize("gain", [1, 0.2])
@pytest.mark.parametrize("photo", PHOTOS)
@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_takes_its_authors_steps(preset, photo, gain):
    framing, (their_input, their_map) = PRESETS[preset], AUTHORS[preset]
    image = relight(PHOTOS[photo], gain)
    factors, offsets = framing.factors_and_offsets
    ours, theirs = framing.prepare(image).transpose(2, 0, 1) * factors + offsets, their_input(image)
    levels = np.abs(ours - theirs) / factors
    # scikit-image blends the outermost pixels of what it enlarges with black.
    assert levels[:, 1:-1, 1:-1].max() < 1.01 and levels.mean() < 0.6

    # What a network would give: soft edges, and for all but BiRefNet already a sigmoid.
    y, x = np.indices(framing.size) / framing.size[0]
    logits = np.float32(40 * (0.3 - np.hypot(y - 0.4, x - 0.6)) + np.sin(60 * x))
    output = logits if preset == "birefnet" else 0.1 + 0.8 / (1 + np.exp(-logits))
    saliency = framing.finish(preset, output[None, None], image)
    assert np.abs(saliency.astype(int) - their_map(output, image.shape[:2])).max() <= 2
    assert (saliency.min(), saliency.max()) == (0, 255)


def test_u2net_takes_a_black_image():
    assert not PRESETS["u2net"].prepare(np.zeros((5, 7, 3), np.uint8)).any()

import cv2
import numpy as np
import pytest

from tests import golden
from tests.networks import require_backbone

# These ignore the image. They are symmetric, and so smooth that a blur changes next to nothing.
GAUSSIANS = ("centre ", "sddlc.location ")


@pytest.fixture(scope="module")
def outputs():
    require_backbone("neural-large")
    return golden.outputs()


def shuffled_in_blocks(values, side=16):
    """Every block keeps its own values, and so the map its coarse look."""
    shuffled, random = values.copy(), np.random.default_rng(0)
    for y in range(0, values.shape[0], side):
        for x in range(0, values.shape[1], side):
            block = shuffled[y : y + side, x : x + side]
            block[:] = random.permutation(block.ravel()).reshape(block.shape)
    return shuffled


def test_a_stage_whose_output_changes_has_a_new_version(outputs):
    recorded = golden.recorded()
    assert outputs.keys() == recorded.keys(), "record the new recipes: python -m tests.golden"
    changed = [name for name in recorded if not golden.agrees(name, outputs[name], recorded[name])]
    assert not changed, "if that is meant, raise their versions, and run python -m tests.golden"


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(np.fliplr, id="mirrored"),
        pytest.param(np.flipud, id="upside down"),
        pytest.param(lambda m: np.random.default_rng(0).permuted(m, axis=1), id="shuffled rows"),
        pytest.param(shuffled_in_blocks, id="shuffled in blocks"),
        pytest.param(lambda m: cv2.GaussianBlur(m, (0, 0), 3), id="blurred"),
    ],
)
def test_a_spoilt_map_fails(outputs, spoil):
    maps = {
        name: value
        for name, value in outputs.items()
        if value.dtype == np.uint8 and value.ndim == 2 and not name.startswith(GAUSSIANS)
    }
    recorded = golden.recorded()
    assert len(maps) > 20
    passed = [name for name in maps if golden.agrees(name, spoil(maps[name]), recorded[name])]
    assert not passed

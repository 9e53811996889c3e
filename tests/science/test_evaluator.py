"""The metric object of a training loop, with real tensors and real processes."""

import json
import subprocess
import sys

import numpy as np
import pytest

from saliency_tasks.metrics import EXTRA_METRICS, Evaluator
from tests.jobs import picture, run_directly, write_dataset

torch = pytest.importorskip("torch")


def redness(image):
    return (image[..., 0] / 255).astype(np.float32) ** 2


IMAGES, MASKS = map(np.stack, zip(*map(picture, range(7)), strict=True))
MAPS = np.stack([redness(image) for image in IMAGES])


def scores_of(*batches, **settings):
    evaluator = Evaluator(**settings)
    for batch in batches:
        evaluator.update(*batch)
    return evaluator.compute()


@pytest.mark.parametrize("stretch", [True, False])
def test_batches_of_tensors_give_the_figures_of_a_run(tmp_path, stretch):
    data = write_dataset(tmp_path / "data", 7)
    settings = {"stretch": stretch, "metrics": EXTRA_METRICS}
    run = run_directly(data, methods=redness, out=tmp_path / "out", **settings)
    maps = torch.tensor(MAPS[:, None], requires_grad=True)
    masks = torch.tensor(MASKS[:, None] / 255)
    scores = scores_of(*zip(maps.split(3), masks.split(3), strict=True), **settings)
    assert len(scores) > 23
    assert scores.items() <= run.details["scores"][0].items()


def test_every_form_of_a_batch_gives_the_same():
    expected = scores_of((MAPS, MASKS))
    assert scores_of((MAPS[..., None], torch.tensor(MASKS > 0))) == expected
    assert scores_of((list(torch.tensor(MAPS[:, None])), list(MASKS))) == expected
    assert scores_of(*zip(MAPS, torch.tensor(MASKS).long(), strict=True), ([], [])) == expected
    for kind in (torch.bfloat16, torch.float16):
        halved = torch.tensor(MAPS).to(kind)
        assert scores_of((halved, MASKS)) == scores_of((halved.float().numpy(), MASKS))


@pytest.mark.parametrize(
    ("maps", "masks", "message"),
    [
        (MAPS[:2], MASKS, "2 maps and 7 masks"),
        ([MAPS[0], 9 * MAPS[1] - 4], MASKS[:2], r"scale it to \[0, 1\]"),
        (np.stack([MAPS, 1 - MAPS], axis=1), MASKS, r"must have shape \(H, W\)"),
        (MAPS[0, ..., None], MASKS[0, ..., None], r"must be \(B, H, W\)"),
    ],
)
def test_a_refused_batch_counts_for_nothing(maps, masks, message):
    (evaluator := Evaluator()).update(MAPS, MASKS)
    with pytest.raises(ValueError, match=message):
        evaluator.update(maps, masks)
    assert evaluator.compute() == scores_of((MAPS, MASKS))
    evaluator.reset()
    with pytest.raises(ValueError, match="no image was scored"):
        evaluator.compute()


def test_other_settings_do_not_add_up():
    with pytest.raises(ValueError, match="different settings"):
        Evaluator() + Evaluator(stretch=False)


RANK = """
import json, sys, numpy
from saliency_tasks.metrics import Evaluator

rank, folder = int(sys.argv[1]), sys.argv[2]
evaluator, batch = Evaluator(), numpy.load(f"{folder}/batch.npz")
evaluator.update(batch["maps"][rank::2], batch["masks"][rank::2])
assert "torch" not in sys.modules

from torch import distributed

distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
print(json.dumps([evaluator.gathered().compute(), evaluator.compute()["n"]]))
distributed.destroy_process_group()
"""


def test_two_ranks_each_get_the_figures_of_all_images(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    np.savez(tmp_path / "batch.npz", maps=MAPS, masks=MASKS)
    expected = scores_of((MAPS, MASKS))
    commands = ([sys.executable, "-c", RANK, rank, tmp_path] for rank in "01")
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    try:
        printed = [json.loads(rank.communicate(timeout=120)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert printed == [[expected, 4], [expected, 3]]

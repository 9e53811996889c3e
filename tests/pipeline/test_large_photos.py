import numpy as np

from flows.cli.app import exit_status
from saliency_tasks import detect
from saliency_tasks.arrays import resize
from saliency_tasks.pictures.scenes import scenes
from storage.decoding import decode_image, decode_map, encode_jpeg
from tests.jobs import run_directly


def test_a_large_jpeg_has_the_map_of_its_full_decoding(tmp_path):
    _, scene, _ = next(scenes())
    photo = tmp_path / "photos/large.jpg"
    photo.parent.mkdir()
    photo.write_bytes(encode_jpeg(resize(scene, (3101, 4135)), 90))

    from_run = run_directly(photo.parent, out=tmp_path / "run").map("large")
    assert exit_status(["detect", str(photo), "--out", str(tmp_path / "maps")]) == 0
    from_command = decode_map((tmp_path / "maps/large.png").read_bytes())

    assert from_run.shape == (3101, 4135)
    assert np.array_equal(np.rint(from_run * 255), from_command)
    assert np.abs(from_run - detect(decode_image(photo.read_bytes()))).mean() < 0.01

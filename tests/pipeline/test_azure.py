"""A job whose shards, store and outputs are all at `az://`, against Microsoft's emulator."""

import os

from flows.commands.export import export_run
from storage.folder import Folder
from tests import servers
from tests.jobs import run_directly, write_dataset
from tests.packing import tar_shard
from tests.pipeline.test_kept_files import images_in


def test_a_job_on_azure(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    data = write_dataset(tmp_path / "data", 3, shape=(12, 16))
    expected = run_directly(data, methods="ft", out=tmp_path / "out").scores.mae.tolist()
    with servers.azurite(tmp_path) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        root = Folder(f"az://{servers.BUCKET}")
        root.write("data/0.tar", tar_shard(range(3)))
        job = {"images": f"{root.url}/data", "methods": "ft", "out": f"{root.url}/out"}
        assert run_directly(**job).scores.mae.tolist() == expected
        again = run_directly(**job).details
        assert (again["computed"], again["files_identified"]) == ({}, 0)
        export_run(job["out"], ["masks"], layout="webdataset")
        assert images_in(f"{root.url}/out/exports") == [f"0.tar/000{n}" for n in range(3)]

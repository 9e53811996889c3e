import io
import os
import pickle
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from storage.errors import BadInput, StorageFault
from storage.folder import Folder, absolute, archive, read_file, stat_file
from tests import servers
from tests.files.samples import zipped

ODD_NAMES = ["a b.png", "é/ü 猫.png", "#1?.png", "100%.png", "a%20b.png", "[x] (y)+z&=.v2.png"]


def names(folder, prefix=""):
    return sorted(entry.name for entry in folder.list(prefix))


def test_odd_names_round_trip(location):
    folder = pickle.loads(pickle.dumps(Folder(location) / "sub #1 %41?"))
    for name in ODD_NAMES:
        folder.write(name, name.encode())
    assert names(folder) == sorted(ODD_NAMES)
    for entry in folder.list():
        assert folder.read(entry.name) == entry.name.encode()
        assert read_file(f"{folder.url}/{entry.name}") == entry.name.encode()
        assert entry.size == len(entry.name.encode())
        assert abs(entry.modified - time.time()) < 600
        assert stat_file(f"{folder.url}/{entry.name}").version == entry.version
    folder.delete([*ODD_NAMES, "never/there"])
    assert names(folder) == []


def test_prefix_is_a_whole_subfolder(location):
    folder = Folder(location)
    for name in ("a/1", "a/b/2", "ab/3"):
        folder.write(name, b"x")
    assert names(folder, "a") == names(folder, "a/") == ["a/1", "a/b/2"]
    assert names(folder, "none") == []
    assert sorted(e.name for e in folder.list(skip=lambda sub: sub == "a")) == ["ab/3"]
    for missing in ("none", "a/1/below"):
        with pytest.raises(FileNotFoundError):
            folder.read(missing)


def test_version_follows_content_of_equal_size(location):
    folder = Folder(location)
    folder.write("a", b"one")
    [before], [again] = folder.list(), folder.list()
    folder.write("a", b"two")
    assert before == again
    assert next(folder.list()).version != before.version


def test_version_changes_when_the_time_is_set_back(tmp_path):
    (file := tmp_path / "a").write_bytes(b"one")
    status, before = file.stat(), stat_file(str(file))
    time.sleep(0.02)
    file.write_bytes(b"two")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert stat_file(str(file)).version != before.version


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "", "a//b", "a\0"])
def test_names_cannot_escape(tmp_path, name):
    with pytest.raises(BadInput, match="plain relative path"):
        Folder(tmp_path / "out").write(name, b"x")
    assert list(tmp_path.iterdir()) == []


def test_writer_takes_parquet_and_tar(location):
    folder, table = Folder(location), pa.table({"a": [1, 2]})
    with folder.writer("t/a.parquet") as file, pq.ParquetWriter(file, table.schema) as parquet:
        parquet.write_table(table)
    with folder.writer("a.tar") as file, tarfile.open(fileobj=file, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("member"))
        assert "a.tar" not in names(folder)
    assert pq.read_table(pa.BufferReader(folder.read("t/a.parquet"))) == table
    with tarfile.open(fileobj=io.BytesIO(folder.read("a.tar"))) as tar:
        assert tar.getnames() == ["member"]


def test_a_large_file_goes_up_in_parts(s3, s3_proxy, monkeypatch):
    monkeypatch.setattr("storage.folder.bucket._PART_BYTES", 5 << 20)
    data = os.urandom(6 << 20)
    with Folder(s3).writer("large") as file:
        file.write(data)
    assert sum("partNumber" in path for _, path in s3_proxy.requests) == 2
    assert Folder(s3).read("large") == data


def test_failed_writer_keeps_the_old_file(location):
    folder = Folder(location)
    folder.write("a", b"old")
    with pytest.raises(KeyError), folder.writer("a") as file:
        file.write(b"new")
        raise KeyError
    assert names(folder) == ["a"]
    assert folder.read("a") == b"old"


def test_a_disk_that_takes_no_more_is_a_storage_fault(tmp_path):
    program = f"""
import resource, sys
from storage.folder import Folder
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
assert "obstore" not in sys.modules
Folder({str(tmp_path)!r}).write("a", bytes(5000))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"StorageFault: Cannot write {tmp_path}/a: File too large" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_pruning_is_safe_beside_writers(tmp_path):
    folder = Folder(tmp_path)

    def churn(name):
        for _ in range(100):
            folder.write(f"a/b/c/{name}", b"x")
            assert f"a/b/c/{name}" in names(folder)
            folder.delete([f"a/b/c/{name}"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, "wxyz"))
    assert list(tmp_path.iterdir()) == []


def test_links_are_followed_but_not_in_circles(tmp_path):
    Folder(tmp_path).write("elsewhere/b", b"xx")
    (root := tmp_path / "root").mkdir()
    for link, target in [
        ("root/file", "elsewhere/b"),
        ("root/folder", "elsewhere"),
        ("elsewhere/back", "root"),
        ("root/up", "."),
        ("root/itself", "root/itself"),
    ]:
        (tmp_path / link).symlink_to(tmp_path / target)
    os.mkfifo(root / "pipe")
    assert names(Folder(root)) == ["file", "folder/b", "itself"]
    assert names(Folder(root / "itself")) == []
    with pytest.raises(FileNotFoundError):
        Folder(root).read("itself")


def test_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/me")
    assert absolute("a/../b") == f"{tmp_path}/b"
    assert absolute("~/a", "/base") == "/home/me/a"
    assert absolute("../a", "/base/sub") == "/base/a"
    assert absolute("a", "/") == "/a"
    assert absolute("./a#1", "s3://bucket") == "s3://bucket/a#1"
    assert absolute("../a", "s3://bucket/x/y/") == "s3://bucket/x/a"
    assert absolute("s3://bucket/a%20", "/base") == "s3://bucket/a%20"
    assert absolute("file:///a%20b") == "/a b"


def test_an_outage_is_waited_out_and_then_reported(s3, s3_proxy, monkeypatch):
    folder = Folder(s3)
    s3_proxy.up = False
    threading.Timer(0.3, setattr, (s3_proxy, "up", True)).start()
    folder.write("a", b"x")
    assert folder.read("a") == b"x"
    monkeypatch.setenv("SALIENCY_RETRY_SECONDS", "0.05")
    s3_proxy.up = False
    for action in (
        lambda: folder.read("a"),
        lambda: folder.write("a", b"y"),
        lambda: folder.delete(["a"]),
        lambda: names(folder),
    ):
        with pytest.raises(StorageFault, match=r"^Cannot .*does not answer.*\Z"):
            action()


def test_bad_credentials_are_named_but_not_shown(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    for action in (lambda: Folder(s3).read("a"), lambda: names(Folder(s3))):
        with pytest.raises(StorageFault, match="check the credentials") as caught:
            action()
        assert servers.ACCESS_KEY not in str(caught.value)
        assert "wrong-secret" not in str(caught.value)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(StorageFault, match="set AWS_ACCESS_KEY_ID"):
        Folder(s3).read("a")


def test_a_missing_bucket_is_not_a_missing_file(s3):
    with pytest.raises(StorageFault, match="NoSuchBucket"):
        Folder("s3://no-such-bucket/a").read("b")


def test_an_unknown_scheme_is_bad_input():
    with pytest.raises(BadInput, match="Cannot open nothing://a"):
        read_file("nothing://a/b")


def test_http_is_read(tmp_path):
    (tmp_path / "a b.png").write_bytes(b"content")
    with servers.web_server(tmp_path) as root:
        assert read_file(f"{root}/a%20b.png?token=secret") == b"content"
        assert stat_file(f"{root}/a b.png").size == 7
        with pytest.raises(FileNotFoundError, match=r"b\.png does not exist"):
            read_file(f"{root}/b.png?token=secret")


def test_zip_members_follow_the_archive(location):
    folder = Folder(location)
    members = {name: name.encode() * 50 for name in ODD_NAMES} | {"empty": b""}
    folder.write("a.ZIP", zipped(members))
    with ThreadPoolExecutor(4) as pool:
        read = pool.map(read_file, [f"{location}/a.ZIP!/{name}" for name in members])
    assert list(read) == list(members.values())
    folder.write("a.ZIP", zipped({ODD_NAMES[-1]: b"changed", "new": b"new"}))
    assert read_file(f"{location}/a.ZIP!/{ODD_NAMES[-1]}") == b"changed"
    with pytest.raises(FileNotFoundError):
        read_file(f"{location}/a.ZIP!/empty")


def test_a_zip_member_costs_one_request(s3, s3_proxy):
    Folder(s3).write("a.zip", zipped({str(n): bytes([n]) for n in range(11)}))
    read_file(f"{s3}/a.zip!/10")
    s3_proxy.requests.clear()
    assert [read_file(f"{s3}/a.zip!/{n}")[0] for n in range(10)] == list(range(10))
    assert len(s3_proxy.requests) == 10


def test_zip_names_from_macos_and_windows(tmp_path):
    data = zipped({"XX.png": b"mac", "a\\b.png": b"windows"}).replace(b"XX", "é".encode())
    (tmp_path / "a.zip").write_bytes(data)
    assert read_file(f"{tmp_path}/a.zip!/é.png") == b"mac"
    assert read_file(f"{tmp_path}/a.zip!/a/b.png") == b"windows"


def test_bad_zips_are_named(tmp_path, monkeypatch):
    whole = zipped({"a": b"content" * 100}, zipfile.ZIP_STORED)
    for number, (data, message) in enumerate([
        (whole[:-30], "not a whole zip"),
        (b"", "not a whole zip"),
        (whole.replace(b"content", b"Content", 1), "a is damaged"),
        (zipped({"a": b"x"}, zipfile.ZIP_BZIP2), "unpack .* first"),
        (zipped({"a": bytes(2 << 20)}), "over 1 MiB"),
    ]):  # fmt: skip
        monkeypatch.setattr(archive, "MAX_MEMBER_BYTES", 1 << 20)
        (tmp_path / f"{number}.zip").write_bytes(data)
        with pytest.raises(BadInput, match=message):
            read_file(f"{tmp_path}/{number}.zip!/a")

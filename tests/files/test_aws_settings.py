"""Profiles and certificate authorities, as AWS's own tools take them."""

import json
import os
import ssl
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from storage.errors import StorageFault
from storage.folder import read_file
from storage.folder.bucket_clients import connect
from tests import servers
from tests.files.sites import site


def echo(request):
    """The object's content is the signature of the request for it."""
    headers = {"ETag": '"1"', "Last-Modified": formatdate(1e9, usegmt=True)}
    return 200, headers, request.headers["Authorization"].encode()


@pytest.fixture
def aws(tmp_path, monkeypatch):
    """An empty ~/.aws."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("SALIENCY_RETRY_SECONDS", "0")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


def test_profiles(aws, monkeypatch):
    answer = {"Version": 1, "AccessKeyId": "dummy-process", "SecretAccessKey": "dummy"}
    (aws / "answer.json").write_text(json.dumps(answer))
    (aws / "credentials").write_text(
        "[default]\naws_access_key_id = dummy-file\naws_secret_access_key = dummy\n"
    )
    with site(echo) as server:
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", server.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        (aws / "config").write_text(
            f"[default]\nregion = eu-north-1\n[profile work]\nregion = ap-south-1\n"
            f"credential_process = cat {aws}/answer.json\n"
        )

        def signer():
            key, _, region, *_ = read_file("s3://bucket/a").decode().split("=")[1].split("/")
            return key, region

        assert signer() == ("dummy-file", "eu-north-1")
        monkeypatch.setenv("AWS_PROFILE", "work")
        assert signer() == ("dummy-process", "ap-south-1")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-variable")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        monkeypatch.setenv("AWS_REGION", "us-west-2")
        assert signer() == ("dummy-variable", "us-west-2")
        monkeypatch.setenv("AWS_PROFILE", "nowhere")
        with pytest.raises(StorageFault, match=r"profile \(nowhere\) could not be found"):
            signer()


def test_a_profile_names_its_endpoint(aws):
    keys = "aws_access_key_id = dummy\naws_secret_access_key = dummy"
    with site(echo) as server:
        (aws / "config").write_text(f"[default]\n{keys}\nendpoint_url = {server.url}\n")
        assert connect("s3://bucket/a")[0].config["endpoint"] == server.url  # before any request
        assert b"=dummy/" in read_file("s3://bucket/a")


def test_a_private_authority(aws, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=tests"), timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (aws / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (aws / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(aws / "ca.pem", aws / "key.pem")
    with site(echo, tls) as server:
        for variable, value in servers.s3_environment(server.url).items():
            monkeypatch.setenv(variable, value)
        for url, advice in [("s3://bucket/a", "AWS_CA_BUNDLE"), (f"{server.url}/a", "SSL_CERT")]:
            with pytest.raises(StorageFault, match=f"not trusted.*{advice}"):
                read_file(url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(aws / "ca.pem"))
        assert servers.ACCESS_KEY.encode() in read_file("s3://bucket/a")

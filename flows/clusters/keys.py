"""Keys and passwords that are made for one run or one server.

Other users of a machine reach its loopback too, and whoever reaches Dask or Prefect can run code.
"""

import os
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path


def new_password() -> str:
    """As `name:password`, which is how HTTP's basic authentication and Prefect both take it."""
    return f"saliency:{secrets.token_hex(16)}"


def new_tls_key() -> str:
    """A self-signed certificate and its key, in PEM format.

    Dask's `Security.temporary` makes an RSA key, which is slow to make and to shake hands with.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=saliency"), datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),  # a node's clock may be behind
        not_valid_after=now + timedelta(days=365),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (certificate.public_bytes(pem) + private).decode()


def write_secret(file: Path, secret: str) -> Path:
    """To a new file that, from its first moment, only its owner can read."""
    file.unlink(missing_ok=True)
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as opened:
        print(secret, file=opened)
    return file

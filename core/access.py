"""The secrets that let a run's processes talk to each other. They are never written down."""

import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

TOKEN_KEY = "pacecar-token"
SERVER_NAME = "pacecar"
"""What the certificate is made out to, since servers come and go on any address."""


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    certificate: bytes = b""
    """In PEM. With one, connections use TLS."""
    key: bytes = field(default=b"", repr=False)
    """The certificate's, which only servers need."""

    @classmethod
    def generate(cls, tls: bool = False) -> "Access":
        return cls(secrets.token_hex(16), *(_self_signed() if tls else ()))

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """What each call must carry."""
        return ((TOKEN_KEY, self.token),)


def _self_signed() -> tuple[bytes, bytes]:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={SERVER_NAME}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # machines' clocks differ
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM), private

"""A certificate authority of a test's own, and the certificates that it issues."""

import datetime
import ipaddress
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Test authority {uuid.uuid4().hex[:8]}")
        signing = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        limits = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = self._sign(self._name, self._key, limits, signing)

    def issue(self, name: str, password: str = "") -> Identity:
        """For a server or a client of this name or address. A password encrypts the key."""
        key = ec.generate_private_key(ec.SECP256R1())
        alternative: x509.GeneralName = x509.DNSName(name)
        with suppress(ValueError):
            alternative = x509.IPAddress(ipaddress.ip_address(name))
        certificate = self._sign(_name(name), key, x509.SubjectAlternativeName([alternative]))
        encryption = (
            serialization.BestAvailableEncryption(password.encode())
            if password
            else serialization.NoEncryption()
        )
        path = certificate.with_suffix(".key")
        path.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption))
        return Identity(certificate, path)

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> Path:
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial, now - day, now + day
        )
        # Python's strict verification wants the identifiers, and critical basic constraints.
        ours = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        theirs = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        for extension in (*extensions, ours, theirs):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        path = self._folder / f"{serial:x}.crt"
        path.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(PEM))
        return path

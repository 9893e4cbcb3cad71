"""Self-signed certificates, made when a test needs them."""

import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class Certificate:
    """A pair of PEM files for one name."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.chain = folder / f"{name.strip('*.')}.crt"
        self.key = self.chain.with_suffix(".key")
        self.renew()

    @property
    def flags(self) -> list[str]:
        return ["--tls-cert", str(self.chain), "--tls-key", str(self.key)]

    def renew(self) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, self.name)])
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            subject, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        names = x509.SubjectAlternativeName([x509.DNSName(self.name)])
        certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
        self.der = certificate.public_bytes(Encoding.DER)
        self.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        self.chain.write_bytes(certificate.public_bytes(Encoding.PEM))

"""One certificate and one cipher for every proxy."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from . import tools

CIPHER = "TLS_AES_128_GCM_SHA256"
DESCRIPTION = f"TLS 1.3, {CIPHER}, X25519 and an ECDSA P-256 certificate"


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path
    bundle: Path
    """Both in one file, for HAProxy."""
    client_env: dict[str, str]
    """Holds a client that is built on OpenSSL to `DESCRIPTION`."""

    @property
    def router_flags(self) -> list[str]:
        """For a TLS listener on a free port."""
        files = ["--tls-cert", str(self.certificate), "--tls-key", str(self.key)]
        return ["--tls-addr", "127.0.0.1:0", *files]

    def check(self, url: str, protocol: str) -> None:
        """Fails unless the server agrees to the cipher, and to the ALPN `protocol`."""
        address = urlsplit(url).netloc
        command = [tools.find("openssl"), "s_client", "-connect", address, "-alpn", protocol]
        said = tools.run(command, env=self.client_env)
        if f"TLSv1.3, Cipher is {CIPHER}" not in said or f"ALPN protocol: {protocol}" not in said:
            raise tools.Failure(f"{url} did not agree to {protocol} over {DESCRIPTION}:\n{said}")


def new_identity(folder: Path) -> Identity:
    certificate, key, bundle = (folder / f"{name}.pem" for name in ("certificate", "key", "bundle"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    tools.run([tools.find("openssl"), *request.split(), "-keyout", key, "-out", certificate])
    bundle.write_text(certificate.read_text() + key.read_text())
    config = tools.render("openssl.cnf", folder, cipher=CIPHER)
    return Identity(certificate, key, bundle, {"OPENSSL_CONF": str(config)})

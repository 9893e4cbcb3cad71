"""Headers that pass both Fissile's check of a JWT and nginx's `secure_link`."""

import base64
import hashlib
import hmac
import json
import secrets
import time

KEY = secrets.token_hex(16)


def headers() -> dict[str, str]:
    """Every proxy gets both, so that all read and forward the same bytes."""
    now = int(time.time())
    expires = now + 24 * 3600
    parts = ({"alg": "HS256", "typ": "JWT"}, {"sub": "bench", "iat": now, "exp": expires})
    signed = ".".join(_base64(json.dumps(part, separators=(",", ":")).encode()) for part in parts)
    bearer = f"Bearer {signed}.{_base64(hmac.digest(KEY.encode(), signed.encode(), 'sha256'))}"
    digest = hashlib.md5(f"{expires}{bearer}{KEY}".encode()).digest()
    return {"Authorization": bearer, "X-Signature": f"{_base64(digest)},{expires}"}


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")

"""The variants of nginx, and the settings that make each do what Fissile does in a scenario.

A variant is a build and a tuning, as in `nginx-conda-4x64k`. A tuning is `4x64k` for four buffers
of 64 KiB, or `unbuffered-64k` for one with `proxy_buffering off`. It may end in `-deferred`, to
accept a connection only once it has data, or in `-proxy`, to reach an HTTP/2 back end by
`proxy_pass` and not by `grpc_pass`.
"""

import grp
import json
import pwd
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import credentials, tools
from .scenario import REQUESTS_A_SECOND, Scenario

PROGRAMS = {"debian": "nginx", "conda": "nginx-conda"}
VARIANT = re.compile(
    rf"nginx-(?P<build>{'|'.join(PROGRAMS)})-(?:(?P<buffers>\d+)x|unbuffered-)(?P<size>\d+k)"
    r"(?:-(?P<option>deferred|proxy))?"
)
USUAL = "nginx-debian-4x64k"
SMALL_BODIES = ("8x4k", "unbuffered-4k", "4x64k")

# The members of a line in Fissile's access log.
LOG_FIELDS = {
    "time": "$time_iso8601",
    "client": "$remote_addr",
    "method": "$request_method",
    "host": "$http_host",
    "path": "$uri",
    "userAgent": "$http_user_agent",
    "status": "$status",
    "requestId": "$request_id",
    "route": "/bench",
    "namespace": "default",
    "function": "origin",
    "waitMs": "$upstream_connect_time",
    "headMs": "$upstream_header_time",
    "totalMs": "$request_time",
}
# Values for `templates/nginx.conf`. `shared` goes into its `http` block.
DEFAULTS = {
    "protocol": "http",
    "kept_connections": "256",
    "module": "proxy",
    "scheme": "http",
    "http_version": "1.1",
    "connection": '""',
    "shared": "",
    "location": "",
}
SCENARIOS = {
    Scenario.PLAIN: {},
    Scenario.H2C: {"module": "grpc", "scheme": "grpc"},
    Scenario.WEBSOCKET: {
        "connection": "upgrade",
        "location": "proxy_set_header Upgrade $http_upgrade;",
    },
    Scenario.TLS_BACKEND: {"scheme": "https"},
    Scenario.ACCESS_LOG: {
        "shared": f"log_format json escape=json '{json.dumps(LOG_FIELDS, separators=(',', ':'))}';"
    },
    Scenario.JWT: {
        "location": "secure_link $http_x_signature; "
        f'secure_link_md5 "$secure_link_expires${{http_authorization}}{credentials.KEY}"; '
        'if ($secure_link != "1") { return 401; }'
    },
    Scenario.RATE_LIMIT: {
        "shared": f"limit_req_zone $binary_remote_addr zone=each:1m rate={REQUESTS_A_SECOND}r/s;",
        "location": f"limit_req zone=each burst={REQUESTS_A_SECOND} nodelay;",
    },
}


def is_variant(name: str) -> bool:
    return VARIANT.fullmatch(name) is not None


def variants(tunings: Sequence[str]) -> list[str]:
    """Each build with each tuning that it has: Debian's is too old for `-proxy`."""
    return [
        f"nginx-{build}-{tuning}"
        for build in PROGRAMS
        for tuning in tunings
        if not (build == "debian" and tuning.endswith("-proxy"))
    ]


def command(variant: str, folder: Path, values: Mapping[str, object]) -> list[str]:
    """Writes its files to `folder`. `values` are its `settings`, its addresses and its keys."""
    tools.render(f"nginx-{values['protocol']}.conf", folder, **values)
    config = tools.render("nginx.conf", folder, folder=folder, **values)
    program = tools.find(PROGRAMS[_parts(variant)["build"]])
    return [program, "-e", "stderr", "-p", str(folder), "-c", str(config)]


def settings(
    variant: str,
    scenario: Scenario = Scenario.PLAIN,
    log: Path | None = None,
    uid: int | None = None,
) -> dict[str, str]:
    """`uid` is the worker's, in place of nobody's, who cannot reach a private Unix socket."""
    parts = _parts(variant)
    user = pwd.getpwnam("nobody") if uid is None else pwd.getpwuid(uid)
    # conda-forge's build would look for the group `nobody`, which Debian does not have.
    group = grp.getgrgid(user.pw_gid).gr_name
    return {
        **DEFAULTS,
        **({"http_version": "2"} if parts["option"] == "proxy" else SCENARIOS[scenario]),
        "user": f"{user.pw_name} {group}",
        "buffering": "on" if parts["buffers"] else "off",
        "buffers": parts["buffers"] or "4",
        "buffer_size": parts["size"],
        "accept": "deferred" if parts["option"] == "deferred" else "",
        "access_log": f"{log} json buffer=256k flush=100ms" if log else "off",
    }


def _parts(variant: str) -> dict[str, str]:
    if not (found := VARIANT.fullmatch(variant)):
        raise tools.Failure(f"'{variant}' is not a variant of nginx")
    return found.groupdict("")

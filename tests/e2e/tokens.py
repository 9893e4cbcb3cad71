"""The holder of a named token."""

import json
import re

from tests.e2e.archiving import request
from tests.harness.clients import Client


class Holder(Client):
    """Makes the token with these flags. Its commands are in `namespace`."""

    def __init__(self, install, name, *flags, namespace="default"):
        self.install, self.name, self.namespace = install, name, namespace
        self._token = install.cli("token", "create", "--name", name, *flags).strip()

    @property
    def addresses(self):
        return self.install.addresses

    @property
    def token(self):
        return self._token

    @property
    def client_env(self):
        return super().client_env | {"FISSION_DEFAULT_NAMESPACE": self.namespace}

    def status(self, method, path, body=None):
        return request(self, method, f"/v2/{path}", body and json.dumps(body).encode())[0]


def audit_lines(install):
    return re.findall(r"audit: (.*)", install.log())

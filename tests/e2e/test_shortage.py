"""A request that is under way when the server runs out of descriptors still gets its answer."""

import http.client
import resource
from contextlib import closing
from urllib.parse import urlsplit

import pytest

READER = """\
import time
from flask import request

def main():
    time.sleep(float(request.args.get("wait", 0)))
    return str(len(request.get_data()))
"""


@pytest.mark.one_machine("it takes descriptors from the process of `serve`")
def test_an_upload_that_fills_an_instances_socket_needs_no_further_descriptor(start, name):
    own = start("--router-threads", "1")
    own.deploy(name, code=own.write("reader.py", READER))
    client = http.client.HTTPConnection(urlsplit(own.addresses["router"]).netloc, timeout=20)

    def upload(size, wait):
        client.request("POST", f"/{name}?wait={wait}", bytes(size))
        return client.getresponse().read()

    with closing(client):
        # Past 64 KiB a call has a connection of its own, which the next one finds open.
        assert upload(66_000, 0) == b"66000"
        usual = resource.prlimit(own.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(own.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        try:
            assert upload(4_000_000, 0.1) == b"4000000"
        finally:
            resource.prlimit(own.pid, resource.RLIMIT_NOFILE, usual)

"""The fixed bounds on resources and archives: what fits is taken, and one byte more is refused."""

import base64
import json

import pytest

from tests.e2e.install import assert_refused
from tests.e2e.zips import Entry, pack
from tests.harness.clients import fetch

pytestmark = pytest.mark.one_machine("they are checked before any store sees the object")

MIB = 1 << 20


@pytest.fixture
def install(start):
    return start(python=False)


def fields_at_fault(install, collection, resource):
    status, answer = install.api("POST", f"/v2/{collection}?dryRun=true", resource)
    assert status in (200, 201, 422), answer
    return [problem["field"] for problem in answer.get("problems", [])]


def test_an_object_may_have_2_mib(install):
    def post(size):
        body = json.dumps({"metadata": {"name": "padded"}}).encode().ljust(size)
        headers = {"Authorization": f"Bearer {install.token}"}
        return fetch(install.addresses["control"], "/v2/configmaps", "POST", body, headers)

    status, _, body = post(2 * MIB + 1)
    assert (status, json.loads(body)["reason"]) == (413, "TooLarge")
    assert post(2 * MIB)[0] == 201


def test_the_values_of_a_secret_or_a_config_map_may_have_1_mib_together(install):
    for collection, encode in (("configmaps", bytes), ("secrets", base64.b64encode)):
        for size, faults in ((MIB, []), (MIB + 1, ["data"])):
            values = {"a": b"x" * (size - 1), "b": b"x"}
            data = {key: encode(value).decode() for key, value in values.items()}
            resource = {"metadata": {"name": "large"}, "data": data}
            assert fields_at_fault(install, collection, resource) == faults


def test_a_routes_path_may_have_2048_bytes(install):
    for size, faults in ((2048, []), (2049, ["spec.relativeurl"])):
        spec = {"relativeurl": "/".ljust(size, "a"), "functionref": {"type": "name", "name": "f"}}
        resource = {"metadata": {"name": "long"}, "spec": spec}
        assert fields_at_fault(install, "triggers/http", resource) == faults


def test_a_zip_that_unpacks_to_over_4_gib_is_refused_though_its_ratio_is_allowed(start):
    install = start()
    # Sizes are judged as stated, before anything is unpacked. 200 times 21 MiB is over 4 GiB.
    halves = [Entry(name, stated_size=2048 * MIB - 10 * MIB) for name in ("a", "b")]
    code = install.write("code.zip", pack(Entry("ballast", bytes(21 * MIB)), *halves))
    done = install.run("pkg", "create", "--name", "vast", "--env", "python", "--deploy", code)
    assert_refused(done, "expands to 4097 MiB")

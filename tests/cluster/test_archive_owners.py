"""An archive belongs to the namespaces that it was given to. To know its digest is not enough."""

import pytest

from tests.cluster import manifests
from tests.cluster.manifests import await_condition, kubectl
from tests.e2e.archiving import BUILD, answer, package, saying, source_zip, upload
from tests.e2e.install import digest
from tests.e2e.traffic import send
from tests.harness.clients import wait_until

FOREIGN = "belongs to another namespace"


@pytest.fixture
def other(start):
    other = start(python=False)
    other.add_environment("python", "--poolsize", "0")
    return other


def apply_package(site, name, **spec):
    kubectl(site, "apply", manifests.resource("Package", name, package(site, name, **spec)["spec"]))


def apply_function(site, name):
    kubectl(site, "apply", manifests.function(site, name), manifests.trigger(name))
    site.await_route(f"/{name}")


def assert_foreign(site, name):
    assert FOREIGN in await_condition(site, "packages", name, "Valid", "False")["message"]


def await_text(site, name, text):
    wait_until(lambda: site.get(f"/{name}")[::2] == (200, text.encode()), f"{name} to say {text}")


def test_another_namespace_runs_an_archive_only_when_it_is_given_it(site, other, name):
    code, copy, forged = site.large_zip(saying("private")), f"{name}-copy", f"{name}-forged"
    site.deploy(name, code=code)
    assert answer(site, name) == "private"
    archive = site.read(f"packages/{site.package_of(name)}")["spec"]["deployment"]
    good = wait_until(lambda: site.status(name).get("lastGood"), "the last good revision")
    assert digest(code) in str(good)

    apply_package(other, copy, deployment=archive)
    # This one has no package, so only its status names the archive.
    for function in (copy, forged):
        apply_function(other, function)
    await_condition(other, "functions", forged, "Ready", "False")
    other.objects.patch("functions", f"{forged}/status", {"status": {"lastGood": good}})
    other.objects.patch("functions", forged, {"metadata": {"labels": {"planned": "again"}}})
    await_condition(other, "functions", forged, "Ready", "Unknown")
    assert_foreign(other, copy)
    for function in (copy, forged):
        assert send(other, function).refusal == (503, "specialization_failed")

    other.cli("pkg", "create", "--name", name, "--env", "python", "--deploy", code)
    for function in (copy, forged):
        await_text(other, function, "private")
    wait_until(
        lambda: other.condition(f"packages/{copy}", "Valid").get("status") != "False", "Valid"
    )
    assert answer(site, name) == "private"


def test_neither_a_source_nor_what_was_built_from_it_can_be_borrowed(site, other, name):
    site.cli(
        "pkg", "create", "--name", name, "--env", "python", "--src", source_zip(site, "a"), *BUILD
    )
    spec = site.read(f"packages/{name}")["spec"]
    apply_package(other, "built", deployment=spec["deployment"])
    apply_package(other, "source", source=spec["source"], buildcmd=spec["buildcmd"])
    for borrower in ("built", "source"):
        assert_foreign(other, borrower)
    await_condition(other, "packages", "source", "BuildSucceeded", "False")
    assert not other.objects.get("packages", "source")["spec"].get("deployment", {}).get("url")


def test_an_upload_for_no_namespace_goes_to_the_first_that_names_it(site, other, name):
    content, second = site.large_zip(saying("uploaded")).read_bytes(), f"{name}-second"
    archive = upload(site, content)
    apply_package(site, name, deployment=archive)
    apply_function(site, name)
    await_text(site, name, "uploaded")
    apply_package(other, second, deployment=archive)
    assert_foreign(other, second)

    upload(site, content)
    apply_function(other, second)
    await_text(other, second, "uploaded")


def test_equal_inline_code_is_the_last_good_revision_of_each_namespace(site, other, name):
    """The executor moves it to storage, where no package names it."""
    code = site.write("main.py", saying(name))
    for tenant in (site, other):
        function = f"{name}-{tenant.namespace}"
        tenant.deploy(function, code=code)
        wait_until(lambda t=tenant, f=function: digest(code) in str(t.status(f)), "its record")
        # A function without a package has the code only from storage.
        good, restored = tenant.status(function)["lastGood"], f"{function}-again"
        apply_function(tenant, restored)
        await_condition(tenant, "functions", restored, "Ready", "False")
        status = {"lastGood": good, "restored": "once"}
        tenant.objects.patch("functions", f"{restored}/status", {"status": status})
        await_text(tenant, restored, name)

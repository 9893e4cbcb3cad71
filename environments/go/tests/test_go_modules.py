"""Dependencies: from a registry in a folder, from vendor/ and from the project's own modules."""

import zipfile

import pytest
from go_function import build, handler

from tests.harness.sources import write_source

WORDS = {
    "go.mod": "module example.com/words\ngo 1.20\n",
    "words.go": 'package words\nconst Hello = "hello"\n',
}
FUNCTION = {"a.go": handler("words.Hello", "example.com/words")}
GO_MOD = "module app\ngo 1.22\nrequire example.com/words v1.0.0\n"


def inside(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    root = tmp_path_factory.mktemp("registry")
    versions = root / "example.com" / "words" / "@v"
    listing = {"list": "v1.0.0\n", "v1.0.0.info": '{"Version": "v1.0.0"}'}
    write_source(versions, {**listing, "v1.0.0.mod": WORDS["go.mod"]})
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        for name, text in inside("example.com/words@v1.0.0", WORDS).items():
            archive.writestr(name, text)
    return root.as_uri()


def test_without_go_mod_imports_are_looked_up(registry):
    assert build(FUNCTION, GOPROXY=registry).answer() == "hello"


def test_go_sum_may_be_absent_and_a_module_is_downloaded_once(registry):
    source = {**FUNCTION, "go.mod": GO_MOD}
    assert build(source, GOPROXY=registry).answer() == "hello"
    assert build(source, GOPROXY="off").answer() == "hello"


def test_go_sum_is_checked(registry):
    wrong = f"example.com/words v1.0.0 h1:{'A' * 43}=\n"
    built = build({**FUNCTION, "go.mod": GO_MOD, "go.sum": wrong}, GOPROXY=registry)
    assert "checksum mismatch" in built.failure


@pytest.mark.parametrize(("version", "marks"), [("1.12", ""), ("1.22", "## explicit; go 1.20\n")])
def test_vendor_is_used(version, marks):
    source = {
        **FUNCTION,
        "go.mod": GO_MOD.replace("1.22", version),
        "vendor/modules.txt": f"# example.com/words v1.0.0\n{marks}example.com/words\n",
        "vendor/example.com/words/words.go": WORDS["words.go"].replace("hello", "vendored"),
    }
    assert build(source).answer() == "vendored"


@pytest.mark.parametrize(
    "files",
    [
        {"go.mod": GO_MOD + "replace example.com/words => ./words\n"},
        {"go.mod": "module app\ngo 1.22\n", "go.work": "go 1.22\nuse .\nuse ./words\n"},
    ],
    ids=["replace", "workspace"],
)
def test_a_module_may_be_in_the_project(files):
    assert build({**FUNCTION, **files, **inside("words", WORDS)}).answer() == "hello"

"""The shapes of source that the builder takes, and what it says of those it cannot."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from go_function import EXAMPLES, build, handler, prepared_builder

GO_MOD = "module example.com/app\ngo 1.22\n"


def test_the_hello_example_builds_in_silence_to_one_static_stripped_file():
    built = build({"hello.go": (EXAMPLES / "hello.go").read_bytes()})
    assert built.answer() == "Hello, world!\n"
    assert built.log == ""
    assert os.listdir(built.output) == ["handler"]
    headers = subprocess.check_output(["readelf", "--sections", "--segments", built.binary])
    assert b".text" in headers
    for absent in [b"INTERP", b".symtab", b"debug_info"]:
        assert absent not in headers


def test_the_greeter_example_has_a_sub_package_and_an_embedded_page():
    built = build(EXAMPLES / "greeter")
    assert json.loads(built.answer("", "/?name=Ana&language=es")) == {"greeting": "¡Hola, Ana!"}
    assert "<h1>Hello, &lt;b&gt;!</h1>" in built.answer("Page", "/?name=%3Cb%3E")


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(handler(), id="not a zip"),
        pytest.param({"-l'été 2.go": handler()}, id="a name that Go refuses"),
        pytest.param(
            {
                "my app/l'été 2.go": handler("words.Hello", "function/words"),
                "my app/words/words.go": 'package words\nconst Hello = "hello"',
                "__MACOSX/my app/._l'été 2.go": b"\0\5",
                ".DS_Store": b"\0",
            },
            id="zipped by Finder, without go.mod",
        ),
        pytest.param(
            {
                name: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
                for name, text in {"go.mod": GO_MOD, "a.go": handler() + "func main() {}"}.items()
            },
            id="saved on Windows",
        ),
    ],
)
def test_source_builds(source):
    assert build(source).answer() == "hello"


def test_an_old_go_line_keeps_its_meaning():
    loop = "func last() int { var p *int; for i := 0; i < 1; i++ { p = &i }; return *p }"
    built = build({"go.mod": "module old\ngo 1.11\n", "a.go": handler("last()") + loop})
    assert built.answer() == "1"


def test_a_compile_error_is_in_the_compilers_words():
    log = build({"my hello.go": handler("missing")}).failure
    assert log == "# function\n./my hello.go:3:70: undefined: missing\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"a.go": "package main\nfunc {"}, "a.go:2:6: syntax error"),
        ({"a.go": handler("1", "example.com/absent")}, "a.go:2:28: "),
        ({"a.go": handler().replace("main", "api")}, "The source is package api."),
        ({"a.go": handler(name="handler")}, "Package main exports no handler."),
        ({"a.go": "package main\nfunc Handler(n int) {}"}, "It exports:\n\tfunc Handler(n int)"),
        ({"a.go": handler(), "go.mod": "modul app"}, "go.mod:1: unknown directive: modul"),
        ({"a.go": handler(), "go.mod": "module app\ngo 1.999"}, "requires go >= 1.999"),
        ({"a.go": handler(), "vendor/modules.txt": ""}, "vendor/ but no go.mod"),
        ({"a.go": 'package main\nimport "C"'}, 'a.go imports "C" and was left out.'),
        ({"cmd/a.go": handler(), "go.mod": GO_MOD}, "no .go file at its top"),
        ({"hello.py": "print()"}, "no .go file."),
        ({}, "The source is empty."),
    ],
)
def test_a_failure_names_its_cause(source, expected):
    assert expected in build(source).failure


def test_the_builders_variables_reach_go():
    built = build(
        {
            "a.go": handler("edition, version") + "var version string",
            "free.go": '//go:build !paid\npackage main\nconst edition = "free"',
            "paid.go": '//go:build paid\npackage main\nconst edition = "paid"',
        },
        GOFLAGS="-tags=paid '-ldflags=-s -w -X main.version=7'",
    )
    assert built.answer() == "paid7"


def test_the_toolchain_of_go_mod_is_asked_for_unless_the_builder_names_one():
    source = {"a.go": handler(), "go.mod": GO_MOD + "toolchain go1.999.0\n"}
    offline = build(source)
    assert "go1.999.0" in offline.log and " instead." in offline.log
    assert offline.answer() == "hello"
    assert build(source, GOTOOLCHAIN="local").log == ""


def test_simultaneous_first_builds_compile_no_standard_package_and_give_equal_bytes(tmp_path):
    def first_build(_):
        return build(handler(), FISSILE_BUILD_CACHE=str(tmp_path), GOFLAGS="-v")

    prepared_builder()
    with ThreadPoolExecutor() as pool:
        one, other = pool.map(first_build, range(2))
    assert one.binary.read_bytes() == other.binary.read_bytes()
    compiled = {path.split("/")[0] for path in (one.log + other.log).split()}
    assert compiled - {"fissile.invalid"} == {"function"}
    assert not list(tmp_path.glob("go/seed*"))


def test_a_builder_prepared_by_another_go_does_not_use_its_old_tool(tmp_path):
    original = prepared_builder()
    builder = tmp_path / "builder"
    shutil.copytree(original, builder, ignore=shutil.ignore_patterns("prepared"))
    (builder / "prepared").mkdir()
    (builder / "prepared" / "cache").symlink_to(original / "prepared" / "cache")
    # The first word names the cache, so the other tests' cache serves this one too.
    version = (original / "prepared" / "version").read_text().strip()
    (builder / "prepared" / "version").write_text(f"{version} another")
    assert build(handler(), builder).answer() == "hello"

"""Programs that listen on PORT by themselves: which is built, and where it goes."""

import os
import subprocess
import urllib.request

import pytest
from go_function import build, handler
from python_instance import wait_until

from tests.harness.ports import accepts, free_ports

GO_MOD = {"go.mod": "module example.com/shop/v2\ngo 1.22\n"}
TOOL = 'package main\nimport "fmt"\nfunc main() { fmt.Println() }'


def server(answer='"served"', more="", port='os.Getenv("PORT")'):
    return f"""package main
        import ("fmt"; "net/http"; "os")
        func page() string {{ text, _ := os.ReadFile("pages/home.html"); return string(text) }}
        func home(w http.ResponseWriter, r *http.Request) {{ fmt.Fprint(w, {answer}) }}
        func main() {{ http.ListenAndServe("127.0.0.1:"+{port}, http.HandlerFunc(home)) }}
        {more}"""


def answer_of(built, command):
    assert built.status == 0, built.log
    (port,) = free_ports(1)
    variables = {"PORT": str(port), "PATH": f"{built.output}/bin:/usr/bin:/bin"}
    with subprocess.Popen(f"exec {command}", shell=True, cwd=built.output, env=variables) as run:
        try:
            wait_until(lambda: accepts(port) or run.poll() is not None)
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/") as response:
                return response.read().decode()
        finally:
            run.kill()


def command_in(file):
    return file.read_text().removeprefix("web: ")


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(server(), id="one file"),
        pytest.param(
            {"app/main.go": server("page()"), "app/pages/home.html": "served"}, id="with files"
        ),
        pytest.param(
            {
                **GO_MOD,
                "shop.go": "package shop",
                "handler/handler.go": "package handler",
                "cmd/shopd/main.go": server(),
                "cmd/migrate/main.go": TOOL,
            },
            id="the only server",
        ),
        pytest.param(
            {
                **GO_MOD,
                "tools.go": "//go:build tools\n\npackage tools",
                "cmd/server/main.go": server(),
                "cmd/admin/main.go": server('"admin"'),
            },
            id="the one with the usual name",
        ),
    ],
)
def test_a_server_is_found_and_run_by_the_builders_procfile(source):
    built = build(source)
    assert built.log == ""
    assert answer_of(built, command_in(built.output / ".Procfile")) == "served"


def test_a_servers_exported_handler_is_still_an_entry_point():
    about = 'func About(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "about") }'
    built = build(server(more=about))
    assert answer_of(built, command_in(built.output / ".Procfile")) == "served"
    assert built.answer("About") == "about"


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(server(more="var Handler = home"), id="Handler beside a server"),
        pytest.param(server(more="var Only = home", port='"8080"'), id="a main for trying it"),
        pytest.param(handler(name="Only") + "func main() {} // PORT", id="an empty main"),
        pytest.param({"a.go": handler(), "cmd/server/main.go": server()}, id="a server below"),
    ],
)
def test_a_function_goes_first(source):
    assert os.listdir(build(source).output) == ["handler"]


@pytest.mark.parametrize(
    ("saved", "command"),
    [
        (b"web: bin/two -v\n", "bin/two"),
        (b"\xef\xbb\xbfrelease: bin/one\r\nweb: two\r\n", "two"),
        ("web: MODE=x ./out/two\r\n".encode("utf-16"), "./out/two"),
        (b"web: sh start.sh", "sh start.sh"),
        (b"web: go run ./cmd/two -v", None),
        (b"web: go run cmd/two/main.go", None),
    ],
)
def test_the_program_is_where_the_users_procfile_looks(saved, command):
    source = {f"cmd/{name}/main.go": server(f'"{name}"') for name in ("one", "two")}
    built = build({**GO_MOD, **source, "Procfile": saved, "start.sh": "exec bin/two"})
    assert answer_of(built, command or command_in(built.output / "Procfile")) == "two"
    assert not (built.output / ".Procfile").exists()


def test_the_only_server_takes_any_name_and_replaces_a_stale_executable():
    built = build({**GO_MOD, "a.go": server(), "Procfile": "web: ./main", "main": b"MZ\0"})
    assert answer_of(built, "./main") == "served"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"a/a.go": server(), "b/b.go": server()}, "could be the server: a, b."),
        ({"a.go": TOOL}, "No package has a func main that listens on PORT"),
        ({"cmd/a/a.go": server("missing")}, "cmd/a/a.go:4:"),
        ({"a.go": TOOL, "Procfile": "web: ./bin/x"}, "The Procfile runs ./bin/x, but"),
    ],
)
def test_a_failure_names_its_cause(source, expected):
    assert expected in build({**GO_MOD, **source}).failure


def test_a_server_that_does_not_name_port_is_told_of_it():
    built = build(server(port='"8080"'))
    assert built.status == 0 and "the variable PORT" in built.log


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "expected"), [({}, "C"), ({"CGO_ENABLED": "0"}, "stub")])
def test_a_servers_library_gets_cgo_unless_that_is_turned_off(setting, expected):
    source = {
        **GO_MOD,
        "a.go": server("db.Kind").replace('"os"', '"os"; "example.com/shop/v2/db"'),
        "db/c.go": 'package db\nimport "C"\nconst Kind = "C"',
        "db/stub.go": '//go:build !cgo\n\npackage db\nconst Kind = "stub"',
    }
    assert answer_of(build(source, **setting), "shop") == expected

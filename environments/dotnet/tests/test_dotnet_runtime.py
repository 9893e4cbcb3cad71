"""Loading C# functions, calling them, and stopping."""

import contextlib
import http.client
import io
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from mux_client import CALL, Link, frame, lines
from python_instance import Answer, check_both_families, read_until, wait_until

TEXT, HTML = "text/plain; charset=utf-8", "text/html; charset=utf-8"
JSON = "application/json; charset=utf-8"
SHARED = ["MyFunction", "Results", "Configured", "Consumer"]
OLDER = """
    using System;
    using Fission.DotNetCore.Api;

    public class FissionFunction {
        public string Execute(FissionContext context) {
            context.Logger.WriteInfo("{0} + {1}", 1, 2);
            var request = context.Request;
            return $"{context.Arguments["x"]} {request.Method} {request.BodyAsString()} "
                + string.Join("|", request.Headers["accept"]);
        }
    }
"""


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture(scope="module")
def shared(new_instance, functions):
    """An instance with several functions, each under the name of its class."""
    with new_instance(FISSILE_SHARED="1", warm=True) as instance:
        for name in SHARED:
            instance.load(functions, name, uid=name)
        yield instance


class LinkCaller:
    """Has the `request` and the `log` of an instance, but calls on a link."""

    def __init__(self, instance, link):
        self.instance, self.link = instance, link

    @property
    def log(self):
        return self.instance.log

    def request(self, path, method, body, headers):
        body = body.encode() if isinstance(body, str) else body or b""
        fields = {"Host": "localhost", **headers, "Content-Length": len(body)}
        head = f"{method} {path}\r\n".encode() + lines(fields.items())
        self.link.send(frame(CALL, 0, head + body, len(head)))
        answer, message = self.link.answer(0), http.client.HTTPMessage()
        for name, value in answer.headers:
            message[name.title()] = value
        return Answer(answer.status, message, bytes(answer.body))


@pytest.fixture(scope="module", params=["http", "link"])
def caller(request, shared, new_instance, functions):
    """The functions of `shared`, over each transport."""
    if request.param == "http":
        yield shared
        return
    with new_instance(FISSILE_SHARED="1") as instance:
        for name in SHARED:
            instance.load(functions, name, uid=name, key="sesame")
        with contextlib.closing(Link(("127.0.0.1", instance.port), "sesame")) as link:
            yield LinkCaller(instance, link)


def call(instance, uid, path="/", method="GET", body=None, headers=None):
    return instance.request(path, method, body, {"X-Fission-Function-Uid": uid, **(headers or {})})


def test_a_warm_instance_is_empty_and_silent_and_takes_one_function(start, functions):
    instance = start(warm=True)
    assert instance.request("/healthz").status == 200
    assert instance.request().status == 503
    assert instance.specialize(functions).headers["X-Fissile-Variables"] == "set"
    assert instance.log == ""
    again = instance.specialize(functions)
    assert (again.status, again.text) == (400, "A function is already loaded.\n")
    assert instance.request("/healthz").json["kind"] == "GET /healthz "


def test_the_context_describes_the_request(caller):
    headers = {
        "X-Fission-Params-Id": "né".encode().decode("latin-1"),
        "X-Fission-Function-Name": "hello",
        "X-Forwarded-Host": "example.com",
        "content-type": "text/x",
    }
    for _ in range(2):
        answer = call(caller, "MyFunction", "/a%20b?x=1&x=2&y=%C3%A9+z&z", "PATCH", b"hi", headers)
        assert answer.json == {
            "calls": 1,
            "query": {"x": "1,2", "y": "é z", "z": ""},
            "id": "né",
            "body": "hi",
            "again": "hi",
            "contentType": "text/x",
            "functionName": "hello",
            "kind": "PATCH /a b example.com",
        }
    assert "Warning: called\n" in caller.log


def test_a_topic_makes_the_context_a_message(caller):
    headers = {"Topic": "in", "RespTopic": "out", "ErrorTopic": "bad"}
    assert call(caller, "MyFunction", headers=headers).json["kind"] == "in out bad"


def test_a_message_has_the_topics_of_its_trigger(caller):
    topics = {"Topic": "in", "Resptopic": "out", "Errortopic": "bad"}
    headers = {f"X-Fission-Mqtrigger-{name}": topic for name, topic in topics.items()}
    assert call(caller, "Consumer", headers={"Topic": "its own", **headers}).text == "in out bad"


@pytest.mark.parametrize(
    ("path", "status", "media_type", "text"),
    [
        ("/text", 200, TEXT, "héllo"),
        ("/page", 200, HTML, " <!doctype HTML><p>"),
        ("/html", 200, HTML, "<p>"),
        ("/null", 200, None, ""),
        ("/task", 200, None, ""),
        ("/value-task", 200, JSON, "7"),
        ("/stream", 200, "application/octet-stream", "raw"),
        ("/generated", 200, TEXT, "12"),
        ("/order", 200, JSON, '{"item":"thé","count":2}'),
        ("/refuse", 400, TEXT, "no such tea"),
    ],
)
def test_a_result_becomes_a_response(caller, path, status, media_type, text):
    answer = call(caller, "Results", path, "POST", '{"Item": "thé", "Count": 2}'.encode())
    assert (answer.status, answer.headers["Content-Type"]) == (status, media_type)
    assert answer.text == text


@pytest.mark.parametrize(
    ("path", "cause"), [("/throw", "out of tea"), ("/own-json", "'!' is an invalid start")]
)
def test_an_exception_gives_500_and_only_the_log_has_its_message(caller, path, cause):
    answer = call(caller, "Results", path)
    assert (answer.status, answer.text) == (500, "Internal server error\n")
    assert cause in caller.log


def test_a_body_is_read_in_the_case_that_results_are_written_in(caller):
    order = {"item": "tea", "count": 2}
    assert call(caller, "Results", "/order", "POST", json.dumps(order)).json == order


def test_a_body_that_is_not_the_json_asked_for_gives_400(caller):
    answer = call(caller, "Results", "/order", "POST", '{"count": "many"}')
    assert answer.status == 400 and "$.count" in answer.text


def test_services_last_as_long_as_their_lifetime_and_options_is_answered_by_policy(caller):
    preflight = call(caller, "Configured", "/", "OPTIONS", None, {"Origin": "https://b.example"})
    assert {name: value for name, value in preflight.headers.items() if "Allow" in name} == {
        "Access-Control-Allow-Origin": "https://b.example",
        "Access-Control-Allow-Methods": "GET, PUT",
        "Access-Control-Allow-Headers": "*",
        "Access-Control-Allow-Credentials": "true",
    }
    for count, origin, allowed in [(1, "https://a.example", True), (2, "https://c.example", False)]:
        answer = call(caller, "Configured", headers={"Origin": origin})
        assert (answer.json, caller.log.count("disposed")) == (count, count)
        assert answer.headers["Access-Control-Allow-Origin"] == (origin if allowed else None)


@pytest.mark.parametrize("entry", ["South.Twin", "Fissile.Function:South:Twin"])
def test_an_entry_point_may_have_a_namespace_and_an_assembly(shared, functions, entry):
    shared.load(functions, entry, uid=entry)
    assert call(shared, entry).text == "south"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("Absent", ["no class Absent", "MyFunction, NeedsArgument"]),
        ("Twin", ["Several classes", "North.Twin, South.Twin"]),
        ("WrongSignature", ["needs a public method Execute(FissionContext)"]),
        ("Unawaitable", ["async void"]),
        ("NeedsArgument", ["constructor without parameters"]),
        ("FailsToStart", ["no database", "Functions.cs:line "]),
    ],
)
def test_an_unusable_class_is_a_load_error(shared, functions, entry, words):
    answer = shared.specialize(functions, entry, uid="unusable")
    assert answer.status == 500
    assert [each for each in words if each not in answer.text] == [], answer.text
    assert call(shared, "unusable").status == 503


def test_a_package_may_be_a_zip_or_one_assembly(shared, functions):
    assembly = (functions / "Fissile.Function.dll").read_bytes()
    archive = zipped({"app\\Any.dll": assembly, "app\\native.dll": "x", "__MACOSX/._a": ""})
    for uid, package in [("zip", archive), ("dll", assembly)]:
        shared.load(package, "North.Twin", uid=uid)
        assert call(shared, uid).text == "north"


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ({"notes.txt": ""}, "neither a .NET assembly"),
        (b"PK\3\4 cut short", "zip cannot be unpacked"),
        (zipped({"../a.dll": ""}), "../a.dll leads out of the package"),
        ("class A {\n  int b = c;\n}", "-thé, 'x'.cs(2,11): error CS0103"),
    ],
    ids=["empty", "broken", "escaping", "source"],
)
def test_an_unusable_package_is_a_load_error(shared, package, words):
    answer = shared.specialize(package, uid="unusable", fileName="-thé, 'x'.cs")
    assert answer.status == 500
    assert words in answer.text


def test_version_1_compiles_an_older_function(start):
    instance = start()
    (instance.folder / "user").write_text(OLDER)
    assert instance.request("/specialize", "POST").text == "Loaded.\n"
    assert instance.request("/?x=1", "PUT", "hi", {"Accept": "a"}).text == "1 PUT hi a"
    assert instance.log == "Info: 1 + 2\n"


def test_an_unknown_entry_point_gives_an_older_function_only_if_there_is_no_other(shared):
    shared.load(OLDER, "func", uid="older")
    newer = "public class Orders { public int Execute(FissionContext context) => 1; }"
    answer = shared.specialize(OLDER + newer, "Order", uid="mistyped")
    assert answer.status == 500 and "FissionFunction, Orders" in answer.text


def test_without_an_sdk_a_source_is_sent_to_the_builder(start, dotnet, functions, tmp_path):
    shutil.copy(dotnet, tmp_path)
    shutil.copytree(dotnet.parent / "host", tmp_path / "host")
    shutil.copytree(dotnet.parent / "shared", tmp_path / "shared")
    instance = start(program=tmp_path / "dotnet", warm=True)
    assert "--src" in instance.specialize(OLDER).text
    instance.load(functions)
    shutil.rmtree(tmp_path / "shared")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{", "not JSON"),
        ("[]", "not a JSON object"),
        ("{}", 'no "filepath"'),
        ('{"filepath": 1}', "wrong type"),
        ('{"filepath": "a", "env": {"A=": ""}}', "not a valid variable"),
        ('{"filepath": "a"}', "FunctionMetadata.uid"),
    ],
)
def test_a_malformed_specialization_is_refused(shared, body, words):
    answer = shared.request("/v2/specialize", "POST", body)
    assert answer.status == 400
    assert words in answer.text


def test_the_key_guards_loading_and_children_see_only_the_functions_variables(start, functions):
    instance = start(FISSILE_SPECIALIZE_KEY="sesame")
    key = {"Authorization": "Bearer sesame"}
    assert instance.specialize(functions).status == 401
    assert instance.request("/specialize", headers=key).status == 405
    assert instance.specialize(functions, "Absent", headers=key, env={"LOST": "1"}).status == 500
    instance.load(functions, "Results", headers=key, env={"KEPT": "é"})
    seen = instance.request("/child").text
    assert "KEPT=é" in seen
    assert [each for each in ["LOST", "sesame", "FISSILE", "socket:"] if each in seen] == []


def test_its_own_port_has_both_families_and_only_loopback_may_specialize(start, functions):
    check_both_families(start).load(functions)


def test_a_connection_carries_requests_of_every_framing(shared):
    head = b" HTTP/1.1\r\nX-Fission-Function-Uid: Results\r\n"
    with shared.connect() as client:
        client.sendall(b"PUT /echo" + head + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert b" 100 " in read_until(client, b"\r\n\r\n")
        client.sendall(b"hiHEAD /text" + head + b"\r\nPOST /echo" + head)
        client.sendall(
            b"Transfer-Encoding: chunked\r\n\r\n2;a\r\nch\r\n3\r\nunk\r\n0\r\nA: b\r\n\r\n"
        )
        answers = read_until(client, b"chunk").split(b"HTTP/1.1 200 OK")[1:]
    assert [answer.split(b"\r\n\r\n")[1] for answer in answers] == [b"hi", b"", b"chunk"]
    large = json.dumps(list(range(300_000))).encode()
    assert call(shared, "Results", "/echo", "POST", large, {"A": "a" * 70_000}).body == large


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (b"No colon", 400),
        (b"A: b\nC: d", 400),
        (b"Content-Length: -1", 400),
        (b"Content-Length: 1\r\nContent-Length: 2", 400),
        (b"Content-Length: 1\r\nTransfer-Encoding: chunked", 400),
        (b"Transfer-Encoding: chunked\r\n\r\nzz", 400),
        (b"Transfer-Encoding: gzip", 501),
        (b"Content-Length: 30000001", 413),
        pytest.param(b"A: " + b"a" * 90_000, 431, id="large head"),
    ],
)
def test_a_malformed_request_is_refused(shared, rest, status):
    answer = shared.send_raw(b"POST / HTTP/1.1\r\n" + rest + b"\r\n\r\n")
    assert answer.startswith(b"HTTP/1.1 %d " % status)


def test_sigterm_lets_parallel_requests_finish(start, functions, tmp_path):
    instance = start()
    instance.load(functions, "Blocking", env={"GATE": str(tmp_path / "gate")})
    with instance.connect(), ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(instance.request) for _ in range(8)]
        wait_until(lambda: instance.log.count("waiting") == 8)
        instance.process.terminate()
        wait_until(instance.refuses_connections)
        (tmp_path / "gate").touch()
        assert [each.result().text for each in calls] == ["done"] * 8
        assert instance.process.wait(60) == 0


def test_an_exception_on_another_thread_ends_the_instance_with_its_cause(start, functions):
    instance = start()
    instance.load(functions, "Results")
    with instance.connect() as client:
        client.sendall(b"GET /crash HTTP/1.1\r\n\r\n")
        assert instance.process.wait(60) == 1
    assert "astray" in instance.log


def test_a_command_takes_the_runtimes_place_with_nothing_of_it(start, dotnet):
    instance = start(FISSILE_SPECIALIZE_KEY="sesame")
    script = """echo $PORT $PWD; command -v dotnet; ls /proc/$$/fd
        grep -E 'Sig(Ign|Blk)' /proc/self/status; env; exit 7"""
    answer = instance.specialize(
        instance.folder,
        headers={"Authorization": "Bearer sesame"},
        command=["sh", "-c", script],
        directory="/usr",
        env={"PORT": "81é"},
    )
    assert (answer.status, answer.headers["X-Fissile-Offers"]) == (200, "command")
    assert instance.refuses_connections()
    assert instance.process.wait(60) == 7
    *lines, blocked, ignored = instance.log.splitlines()[:7]
    assert lines == ["81é /usr", str(dotnet), "0", "1", "2"]
    # Signals 4 to 31. The executor resets the first three, and the next two are the C library's.
    assert [int(mask.split()[1], 16) & 0x7FFFFFF8 for mask in (blocked, ignored)] == [0, 0]
    assert "sesame" not in instance.log


def test_a_shared_runtime_refuses_a_command(start):
    answer = start(FISSILE_SHARED="1").specialize("", uid="a", command=["true"], directory="/")
    assert answer.status == 400 and "infinite" in answer.text

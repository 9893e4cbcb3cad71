"""What a function sees of Flask, and what it may return."""

import pytest
from python_instance import Instance

EVALUATOR = """
    import sys
    from flask import *

    current_app.config["WORD"] = "configured"

    @current_app.before_request
    def before():
        g.seen = "hooked"

    @current_app.after_request
    def after(response):
        response.headers["X-After"] = "yes"
        return response

    def main():
        return eval(request.args.get("code", "request.path"))
"""


@pytest.fixture(scope="module")
def instance():
    with Instance() as started:
        started.load({"main.py": EVALUATOR, "templates/t": "{{ g.seen }}", "static/a.css": "p{}"})
        yield started


def evaluate(instance, code, **options):
    return instance.request(f"/?code={code.replace(' ', '%20')}", **options)


@pytest.mark.parametrize(
    ("code", "status", "content_type", "body"),
    [
        ("'text'", 200, "text/html; charset=utf-8", b"text"),
        ("b'bytes'", 200, "text/html; charset=utf-8", b"bytes"),
        ("{'a': 1}", 200, "application/json", b'{"a":1}\n'),
        ("[1], 201", 201, "application/json", b"[1]\n"),
        ("'a', {'Content-Type': 'x/y'}", 200, "x/y", b"a"),
        ("'a', 202, {'Content-Type': 'x/y', 'Transfer-Encoding': 'chunked'}", 202, "x/y", b"a"),
        ("Response((c for c in 'abc'), content_type='x/y')", 200, "x/y", b"abc"),
    ],
)
def test_return_forms(instance, code, status, content_type, body):
    answer = evaluate(instance, code)
    assert (answer.status, answer.headers["Content-Type"]) == (status, content_type)
    assert answer.body == body
    assert answer.headers["X-After"] == "yes"


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("current_app.config['WORD']", "configured"),
        ("render_template('t')", "hooked"),
        ("url_for('static', filename='a.css')", "/static/a.css"),
        ("request.headers['X-Fission-Params-User_id']", "7"),
        ("request.headers['X-Forwarded-For']", "real"),
    ],
)
def test_the_flask_context(instance, code, text):
    headers = {"X-Fission-Params-User_id": "7", "X-Forwarded-For": "real", "X_Forwarded_For": "x"}
    assert evaluate(instance, code, headers=headers).text == text


@pytest.mark.parametrize("code", ["None", "1 / 0", "sys.exit(1)", "(1 / 0 for _ in 'a')"])
def test_a_failure_is_a_500(instance, code):
    assert evaluate(instance, code).status == 500
    assert evaluate(instance, "abort(418)").status == 418
    assert "fissile_runtime" not in instance.log


@pytest.mark.parametrize("method", ["PATCH", "OPTIONS", "DELETE", "PURGE"])
def test_every_method_reaches_the_function(instance, method):
    assert evaluate(instance, "request.method", method=method).text == method


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/a//b/", "/a//b/"),
        ("/caf%C3%A9", "/café"),
        ("/static/a.css", "p{}"),
        ("/static/absent", "/static/absent"),
        ("/static/../main.py", "/static/../main.py"),
    ],
)
def test_every_path_but_a_static_file_reaches_the_function(instance, path, text):
    assert instance.request(path).text == text


def test_routes_added_at_import_come_first():
    with Instance() as instance:
        instance.load("""
            from flask import current_app
            current_app.add_url_rule("/items/<int:number>", "item", lambda number: [number])
            def main(): return "main"
        """)
        assert instance.request("/items/3").json == [3]
        assert [instance.request(path).text for path in ("/", "/items/x")] == ["main", "main"]


def test_an_async_function_sees_the_request_and_its_output_is_not_held_back():
    with Instance() as instance:
        instance.load("""
            import asyncio
            from flask import current_app, request
            async def main():
                await asyncio.sleep(0)
                print("printed")
                current_app.logger.debug("logged")
                return request.path
        """)
        assert instance.request("/a").text == "/a"
        assert "printed" in instance.log and "logged" in instance.log

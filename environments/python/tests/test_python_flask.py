"""What a function sees of Flask, and what it may return."""

from urllib.parse import quote

import pytest
from python_instance import Instance
from python_link import LinkedInstance

EVALUATOR = """
    import sys
    from flask import *

    current_app.config["WORD"] = "configured"
    current_app.register_error_handler(KeyError, lambda error: ("handled", 409))

    def stamp(response):
        response.headers["X-After"] = "yes"
        return response

    def main():
        return eval(request.args.get("code", "request.path"))
"""
IDLE_HOOK = "    current_app.before_request(lambda: None)"


@pytest.fixture(scope="module")
def instances():
    """One that takes the short way through Flask, one that does so on the link, and one that a hook
    sends the whole way.
    """
    files = {"templates/t": "{{ request.path }} {{ config.WORD }}", "static/a.css": "p{}"}
    with Instance() as short, LinkedInstance() as linked, Instance() as whole:
        short.load({"main.py": EVALUATOR, **files})
        linked.load({"main.py": EVALUATOR, **files})
        whole.load({"main.py": EVALUATOR + IDLE_HOOK, **files})
        yield {"short": short, "linked": linked, "whole": whole}


@pytest.fixture(params=["short", "linked", "whole"])
def instance(instances, request):
    return instances[request.param]


def evaluate(instance, code, **options):
    return instance.request(f"/?code={quote(code)}", **options)


@pytest.mark.parametrize(
    ("code", "status", "content_type", "body"),
    [
        ("'text'", 200, "text/html; charset=utf-8", b"text"),
        ("b'bytes'", 200, "text/html; charset=utf-8", b"bytes"),
        ("{'a': 1}", 200, "application/json", b'{"a":1}\n'),
        ("[1], 201", 201, "application/json", b"[1]\n"),
        ("'a', {'Content-Type': 'x/y'}", 200, "x/y", b"a"),
        ("'a', 202, {'Content-Type': 'x/y', 'Transfer-Encoding': 'chunked'}", 202, "x/y", b"a"),
        ("(c for c in 'abc')", 200, "text/html; charset=utf-8", b"abc"),
        ("{}['absent']", 409, "text/html; charset=utf-8", b"handled"),
        ("Response((c for c in 'abc'), content_type='x/y')", 200, "x/y", b"abc"),
    ],
)
def test_return_forms(instance, code, status, content_type, body):
    answer = evaluate(instance, code)
    assert (answer.status, answer.headers["Content-Type"]) == (status, content_type)
    assert answer.body == body


@pytest.mark.parametrize(
    "code",
    [
        "''",
        "'é'",
        "{'b': 'é', 'a': [__import__('datetime').date(2020, 1, 2)]}",
        "{'a': object()}",
        "redirect(url_for('function', _external=True))",
        "after_this_request(stamp) and 'text'",
        "[request.endpoint, request.view_args, str(request.url_rule), request.blueprint]",
        "[dict(session), get_flashed_messages(), list(g), g.setdefault('a', 1), g.a]",
        "session.update(a=1)",
        "stream_with_context(request.path + g.get('a', '') for _ in 'ab')",
        "stream_template('t')",
        "copy_current_request_context(lambda: request.path)()",
        "current_app.add_url_rule('/late', 'late', str)",
        "request.args['absent']",
        "request.get_json()",
        "[repr(request), list(request.args.lists()), request.method]",
        "[float('nan'), {2: None, 1: True}]",
        "send_file('static/a.css', etag=False, last_modified=0).get_etag()[0] or 'sent'",
    ],
)
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_the_short_way_answers_as_the_whole_way_does(instances, code, method):
    def seen(instance):
        answer = evaluate(instance, code, method=method, headers={"Host": "test"})
        del answer.headers["Date"], answer.headers["Transfer-Encoding"]
        return answer.status, sorted(answer.headers.items()), answer.body

    assert seen(instances["short"]) == seen(instances["linked"]) == seen(instances["whole"])


@pytest.mark.parametrize(
    "target",
    ["/", "//a/b?a=1&a=2&b&&=c&d=e=f+g;h", "/caf%C3%A9%FF?%C3%A9=%FF+%26", "/a?"],
)
def test_the_short_way_has_the_request_that_flask_would_make(target):
    with Instance() as instance:
        instance.load("""
            from flask import Request, request
            def main():
                real = Request(request.environ, populate_request=False)
                names = [*vars(real), "args", "url", "values"]
                assert isinstance(request, Request) and type(request.args) is type(real.args)
                assert vars(request.headers) == vars(real.headers)
                return [name for name in names if getattr(request, name) != getattr(real, name)]
        """)
        assert instance.request(target).json == []


@pytest.mark.parametrize(
    "setup",
    [
        "app.before_request(note)",
        "app.after_request(lambda response: note() or response)",
        "app.teardown_request(note)",
        "app.teardown_appcontext(note)",
        "app.url_value_preprocessor(note)",
        "flask.request_finished.connect(note)",
        "flask.appcontext_pushed.connect(note)",
        "app.wsgi_app = noting(app.wsgi_app)",
        "app.make_response = noting(app.make_response)",
        "app.view_functions['function'] = noting(app.view_functions['function'])",
        "flask.Flask.dispatch_request = noting(flask.Flask.dispatch_request)",
    ],
)
def test_whatever_hooks_into_flask_is_run(setup):
    with Instance() as instance:
        instance.load(f"""
            import flask
            app = flask.current_app._get_current_object()
            def note(*_, **__): print("noted")
            def noting(inner): return lambda *args, **named: note() or inner(*args, **named)
            def main(): return "main"
            {setup}
        """)
        before = instance.log
        assert instance.request().text == "main"
        assert instance.log == before + "noted\n"


def test_a_secret_key_gives_sessions():
    with Instance() as instance:
        instance.load("""
            from flask import current_app, session
            current_app.secret_key = "key"
            def main():
                session["visits"] = session.get("visits", 0) + 1
                return [session["visits"]]
        """)
        cookie = instance.request().headers["Set-Cookie"].partition(";")[0]
        assert instance.request(headers={"Cookie": cookie}).json == [2]


def test_a_body_over_the_limit_is_refused(instance):
    code = "setattr(request, 'max_content_length', 3) or request.get_data()"
    assert evaluate(instance, code, method="POST", body="abc").text == "abc"
    assert evaluate(instance, code, method="POST", body="abcd").status == 413


def test_forms_and_uploads(instance):
    body = '--b\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\nheld\r\n--b--\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    code = "request.files['f'].read()"
    assert evaluate(instance, code, method="POST", body=body, headers=headers).text == "held"


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("current_app.config['WORD']", "configured"),
        ("render_template('t')", "/ configured"),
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

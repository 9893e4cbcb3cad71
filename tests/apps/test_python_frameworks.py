"""Flask, FastAPI and Django projects that know nothing of Fissile, through `fissile deploy`."""

import re
import subprocess
import sys
from urllib.parse import urlencode, urlsplit

import pytest
from websockets.sync.client import connect

from tests.e2e.building import folder_of, text_of

pytestmark = [pytest.mark.slow, pytest.mark.one_machine("it needs a registry")]

DJANGO = "Django==5.2.20"
FLASK = {
    "pyproject.toml": '[project]\nname = "notes"\nversion = "1"\ndependencies = ["flask"]\n',
    "notes/__init__.py": """
from flask import Flask, redirect, render_template, request, url_for

def create_app():
    app = Flask(__name__)
    app.secret_key = "dev"

    @app.get("/notes/")
    def index():
        return render_template("index.html", note=request.args.get("note"))

    @app.post("/add")
    def add():
        upload = request.files["file"]
        note = f"{request.form['word']} {upload.filename} {len(upload.read())}"
        return redirect(url_for("index", note=note), 303)

    return app
""",
    "notes/templates/index.html": """<link href="{{ url_for('static', filename='a.css') }}">
<form action="{{ url_for('add') }}"></form><p>{{ note }}</p>""",
    "notes/static/a.css": "a {}",
}
FASTAPI = {
    "requirements.txt": "fastapi\njinja2\npython-multipart\n",
    "app/__init__.py": "",
    "app/main.py": """
from fastapi import FastAPI, Form, Request, UploadFile, WebSocket
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from fastapi.templating import Jinja2Templates

app = FastAPI()
app.mount("/static", StaticFiles(directory="static"), name="static")
templates = Jinja2Templates(directory="templates")

@app.get("/notes/")
def index(request: Request, note: str = ""):
    return templates.TemplateResponse(request, "index.html", {"note": note})

@app.post("/add")
async def add(request: Request, file: UploadFile, word: str = Form()):
    note = f"{word} {file.filename} {len(await file.read())}"
    return RedirectResponse(request.url_for("index").include_query_params(note=note), 303)

@app.websocket("/echo")
async def echo(socket: WebSocket):
    await socket.accept()
    await socket.send_text(await socket.receive_text())
""",
    "templates/index.html": """<link href="{{ url_for('static', path='a.css') }}">
<form action="{{ url_for('add') }}"></form><p>{{ note }}</p>""",
    "static/a.css": "a {}",
}
PROCFILE = {
    "requirements.txt": "flask\ngunicorn\n",
    "Procfile": "web: gunicorn app:app\n",
    "app.py": "import flask\napp = flask.Flask(__name__)\n"
    "app.get('/')(lambda: flask.request.environ['SERVER_SOFTWARE'])",
}
UPLOAD = (
    '--cut\r\nContent-Disposition: form-data; name="word"\r\n\r\nthé\r\n'
    '--cut\r\nContent-Disposition: form-data; name="file"; filename="日.txt"\r\n\r\n'
    f"{'x' * 200_000}\r\n--cut--\r\n"
).encode()


def local(url):
    """The path and the query."""
    return urlsplit(url)._replace(scheme="", netloc="").geturl()


def link(attribute, page):
    return local(re.search(f'{attribute}="([^"]+)"', page)[1])


def check_notes(server, name):
    status, headers, _ = server.get(f"/{name}/notes")
    assert (status // 100, headers["Location"]) == (3, f"{server.url}/{name}/notes/")
    page = text_of(server, f"/{name}/notes/")
    assert text_of(server, link("href", page)) == "a {}"
    kind = {"Content-Type": "multipart/form-data; boundary=cut"}
    status, headers, _ = server.get(link("action", page), method="POST", body=UPLOAD, headers=kind)
    assert status == 303
    assert "<p>thé 日.txt 200000</p>" in text_of(server, local(headers["Location"]))


def test_flask(server, name):
    server.cli("deploy", folder_of(server, FLASK), "--name", name)
    check_notes(server, name)


def test_fastapi(server, name):
    server.cli("deploy", folder_of(server, FASTAPI), "--name", name)
    check_notes(server, name)
    assert f"'/{name}/openapi.json'" in text_of(server, f"/{name}/docs")
    with connect(f"{server.url.replace('http', 'ws', 1)}/{name}/echo", proxy=None) as socket:
        socket.send("thé")
        assert socket.recv(60) == "thé"


def test_a_procfile(server, name):
    server.cli("deploy", folder_of(server, PROCFILE), "--name", name)
    assert text_of(server, f"/{name}/").startswith("gunicorn/")


def test_djangos_starter(server, name):
    folder = folder_of(server, {"requirements.txt": DJANGO})
    for command in (["-m", "django", "startproject", "mysite", "."], ["manage.py", "migrate"]):
        subprocess.run([sys.executable, "-B", *command], cwd=folder, check=True)
    server.cli("deploy", folder, "--name", name)
    assert "The install worked successfully" in text_of(server, f"/{name}/")

    status, headers, _ = server.get(f"/{name}/admin/")
    login = headers["Location"]
    assert (status, login) == (302, f"/{name}/admin/login/?next=/{name}/admin/")
    _, headers, body = server.get(login)
    page = body.decode()
    assert link("href", page) == f"/{name}/static/admin/css/base.css"
    assert "body {" in text_of(server, link("href", page))

    token = re.search('name="csrfmiddlewaretoken" value="([^"]+)"', page)[1]
    form = urlencode({"csrfmiddlewaretoken": token, "username": "zoë", "password": "wrong"})
    sent = {
        "Content-Type": "application/x-www-form-urlencoded",
        "Cookie": headers["Set-Cookie"].partition(";")[0],
        "Origin": server.url,
    }
    page = text_of(server, link("action", page), method="POST", body=form.encode(), headers=sent)
    assert "Please enter the correct username" in page and 'value="zoë"' in page

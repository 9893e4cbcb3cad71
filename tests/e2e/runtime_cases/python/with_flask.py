import actions
from flask import Flask, request

PARTS = {
    "body": lambda: request.get_data().hex(),
    "path": lambda: request.path,
    "query": lambda: request.args["word"],
    "header": lambda: request.headers["X-Word"].encode("latin-1"),
    "cookie": lambda: request.cookies["word"].encode("latin-1"),
    "form": lambda: request.form["word"],
    "file": lambda: request.files["file"].filename,
    "scheme": lambda: request.scheme,
    "host": lambda: request.host,
    "prefix": lambda: request.script_root,
}


def main(**_):
    case = request.args["case"]
    return PARTS[case]() if case in PARTS else getattr(actions, case)(request.get_data())


app = Flask(__name__)
app.add_url_rule("/<path:rest>", view_func=main, methods=["POST"])

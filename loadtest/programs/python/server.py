"""The function as a Flask application."""

from flask import Flask

from .function import main

app = Flask(__name__, static_folder=None)
# nginx passes the path on, and a route of Fissile's takes it off.
for path in ("/call", "/"):
    app.add_url_rule(path, view_func=main, methods=["GET", "POST"])

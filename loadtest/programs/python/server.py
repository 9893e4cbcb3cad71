"""The function as a Flask application."""

from flask import Flask

from .function import main

app = Flask(__name__, static_folder=None)
app.add_url_rule("/call", view_func=main, methods=["GET", "POST"])

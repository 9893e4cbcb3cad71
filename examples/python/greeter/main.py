"""Greets `?name=` in `?language=`: as a page for a browser, else as JSON."""

from flask import abort, render_template, request
from flask.typing import ResponseReturnValue
from greetings import GREETINGS


def main() -> ResponseReturnValue:
    language = request.args.get("language", "en")
    if language not in GREETINGS:
        abort(400, f"The languages are: {', '.join(GREETINGS)}.")
    greeting = f"{GREETINGS[language]}, {request.args.get('name', 'world')}!"
    if request.accept_mimetypes.best == "text/html":
        return render_template("greeting.html", greeting=greeting, language=language)
    return {"greeting": greeting}

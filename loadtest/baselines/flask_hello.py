"""Hello world on Flask, and gunicorn's settings for it: one worker, and no access log."""

import os

from flask import Flask

bind = f"127.0.0.1:{os.environ['PORT']}"
keepalive = 300

app = Flask(__name__)


@app.get("/")
def hello() -> str:
    return "Hello, world!\n"

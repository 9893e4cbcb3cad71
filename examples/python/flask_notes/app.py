"""An ordinary Flask application, with a template, a form and a redirect."""

from flask import Flask, redirect, render_template, request, url_for

app = Flask(__name__)


@app.get("/")
def index():
    return render_template("index.html", note=request.args.get("note"))


@app.post("/notes")
def add():
    return redirect(url_for("index", note=request.form["note"]), 303)

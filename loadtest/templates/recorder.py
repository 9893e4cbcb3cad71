"""Answers with its version, and notes the body of each POST that it runs."""

from flask import request


def main() -> str:
    if request.method == "POST":
        with open("@journal", "ab", buffering=0) as journal:
            journal.write(request.get_data() + b"\n")
    return "@version"

"""Prints `lines` lines in each call, all different, as a function's own log would be."""

import os

from flask import request

WIDTH = int("@width")


def main() -> str:
    for number in range(int(request.args["lines"])):
        print(f"INFO step {number} of order {os.urandom(WIDTH // 2).hex()}"[:WIDTH])
    return "printed"

"""What the Flask runtime loads and calls to warm itself."""

from flask import request


def main() -> object:
    if request.method == "POST":
        return {"received": request.get_json()}
    return f"Hello, {request.args.get('name')} of {request.headers.get('Host')}!\n"

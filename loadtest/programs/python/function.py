"""The function of `call-python`, which is also its peer's view."""

import time

from flask import request

DOWNLOAD = b"x" * 102_400


def main() -> dict[str, object] | bytes:
    task = request.args["task"]
    answer: dict[str, object] = {"task": task, "caller": request.headers["X-Caller"]}
    if task == "upload":
        answer["received"] = len(request.get_data())
    elif task == "download":
        return DOWNLOAD
    elif task == "wait":
        time.sleep(0.01)
    return answer

"""The function of `call-fastapi`, which is also its peer's path operation."""

import asyncio

from fastapi import Request, Response

DOWNLOAD = b"x" * 102_400


async def main(request: Request) -> dict[str, object] | Response:
    task = request.query_params["task"]
    answer: dict[str, object] = {"task": task, "caller": request.headers["x-caller"]}
    if task == "upload":
        answer["received"] = len(await request.body())
    elif task == "download":
        return Response(DOWNLOAD)
    elif task == "wait":
        await asyncio.sleep(0.01)
    return answer

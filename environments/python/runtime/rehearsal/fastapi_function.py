"""What the FastAPI runtime loads and calls to warm itself."""

from fastapi import Request


async def main(request: Request) -> object:
    if request.method == "POST":
        return {"received": await request.json()}
    return f"Hello, {request.query_params.get('name')} of {request.headers.get('Host')}!\n"

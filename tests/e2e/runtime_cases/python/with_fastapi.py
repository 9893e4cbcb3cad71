import actions
from fastapi import FastAPI, Request, Response

PARTS = {
    "path": lambda request: request.scope["path"].removeprefix(request.scope["root_path"]),
    "query": lambda request: request.query_params["word"],
    "header": lambda request: ",".join(request.headers.getlist("X-Word")).encode("latin-1"),
    "cookie": lambda request: request.cookies["word"].encode("latin-1"),
    "scheme": lambda request: request.url.scheme,
    "host": lambda request: request.url.netloc,
    "prefix": lambda request: request.scope["root_path"],
}


async def main(request: Request):
    case, body = request.query_params["case"], await request.body()
    if case == "body":
        return Response(body.hex())
    if case == "form":
        return Response((await request.form())["word"])
    if case == "file":
        return Response((await request.form())["file"].filename)
    return Response(PARTS[case](request) if case in PARTS else getattr(actions, case)(body))


app = FastAPI()
app.post("/{rest:path}")(main)

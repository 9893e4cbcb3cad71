"""An ordinary FastAPI application, with a lifespan and a WebSocket."""

from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, WebSocket


@asynccontextmanager
async def lifespan(_app: FastAPI):
    yield {"messages": []}


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def history(request: Request) -> list[str]:
    return request.state.messages


@app.websocket("/chat")
async def chat(socket: WebSocket) -> None:
    await socket.accept()
    async for message in socket.iter_text():
        socket.state.messages.append(message)
        await socket.send_text(f"You said: {message}")

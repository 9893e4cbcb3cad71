"""The function as a FastAPI application."""

from fastapi import FastAPI

from .function import main

app = FastAPI(openapi_url=None)
# nginx passes the path on, and a route of Fissile's takes it off.
for path in ("/call", "/"):
    app.add_api_route(path, main, methods=["GET", "POST"], response_model=None)

"""The function as a FastAPI application."""

from fastapi import FastAPI

from .function import main

app = FastAPI(openapi_url=None)
app.add_api_route("/call", main, methods=["GET", "POST"], response_model=None)

"""What Django leaves to the servers around it: static files, and saying what went wrong.

The application may be wrapped in others, so this goes into the class of Django's own handlers.
"""

# mypy: disable-error-code="import-untyped"

import os
import sys
from collections.abc import AsyncIterator, Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.staticfiles import finders
from django.contrib.staticfiles.storage import staticfiles_storage
from django.core.exceptions import DisallowedHost
from django.core.files.storage import default_storage
from django.core.handlers.base import BaseHandler
from django.core.signals import got_request_exception
from django.http import HttpResponseBadRequest
from django.urls import get_resolver, get_script_prefix
from django.views.static import serve

from .tracebacks import log_failure


def install() -> None:
    # Now, so that its errors fail the load, and no request's prefix gets into its patterns.
    if getattr(settings, "ROOT_URLCONF", None):
        _ = get_resolver().url_patterns
    prefix = _static_prefix()
    get_response, get_response_async = BaseHandler.get_response, BaseHandler.get_response_async

    def respond(handler: Any, request: Any) -> Any:
        _follow_script_prefix(get_script_prefix())
        if prefix and (response := _static_file(request, prefix)):
            return response
        return _explained(request, get_response(handler, request))

    async def respond_async(handler: Any, request: Any) -> Any:
        _follow_script_prefix(get_script_prefix())
        if prefix and (response := _static_file(request, prefix)):
            if response.streaming and hasattr(response, "is_async"):
                response.streaming_content = _asynchronous(response.streaming_content)
            return response
        return _explained(request, await get_response_async(handler, request))

    BaseHandler.get_response, BaseHandler.get_response_async = respond, respond_async
    # Without DEBUG, Django's default is only to mail an exception to the ADMINS.
    if not (settings.DEBUG or settings.LOGGING):
        got_request_exception.connect(_log_exception)


@lru_cache(maxsize=1)
def _follow_script_prefix(_prefix: str) -> None:
    """Django puts it before a relative STATIC_URL or MEDIA_URL once, maybe before any request."""
    for name, lazy in (("STATIC_URL", staticfiles_storage), ("MEDIA_URL", default_storage)):
        stale, storage = vars(settings).pop(name, None), getattr(lazy._wrapped, "__dict__", {})
        if stale and storage.get("base_url", storage.get("_base_url")) == stale:
            storage["base_url"] = getattr(settings, name)


def _static_prefix() -> str | None:
    """The path below which static files are ours to serve."""
    has_own_server = any(
        "whitenoise" in name or "servestatic" in name for name in settings.MIDDLEWARE
    )
    if has_own_server or "django.contrib.staticfiles" not in settings.INSTALLED_APPS:
        return None
    # Read through `settings`, it would be remembered without the route's prefix.
    url = urlsplit(str(settings._wrapped.STATIC_URL or ""))
    path = "/" + url.path.removeprefix(settings.FORCE_SCRIPT_NAME or "").lstrip("/")
    return path if url.path and not url.netloc else None


def _static_file(request: Any, prefix: str) -> Any:
    """What `collectstatic` has gathered, or else what it would: never a hidden file or a backup."""
    if not request.path_info.startswith(prefix) or request.method not in ("GET", "HEAD"):
        return None
    name = request.path_info.removeprefix(prefix)
    if "\0" in name or any(part[:1] in ("", ".") or part[-1] == "~" for part in name.split("/")):
        return None
    file = os.path.join(settings.STATIC_ROOT, name) if settings.STATIC_ROOT else ""
    if not os.path.isfile(file) and not os.path.isfile(file := finders.find(name) or ""):
        return None
    return serve(request, os.path.basename(file), os.path.dirname(file))


async def _asynchronous(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece


def _explained(request: Any, response: Any) -> Any:
    if response.status_code != 400 or settings.DEBUG:
        return response
    try:
        request.get_host()
    except DisallowedHost as error:
        text = f"Django refuses this host, by ALLOWED_HOSTS in its settings. {error}\n"
        sys.stderr.write(text)
        return HttpResponseBadRequest(text, content_type="text/plain; charset=utf-8")
    return response


def _log_exception(request: Any = None, **_: object) -> None:
    if request is not None and (error := sys.exc_info()[1]):
        log_failure({"REQUEST_METHOD": request.method, "REQUEST_URI": request.path}, error)

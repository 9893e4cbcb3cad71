"""Finds the application of a Django project, from the settings that its `manage.py` names."""

import os
from importlib import import_module
from typing import Any

from .declarations import django_settings
from .discovery import Place
from .interfaces import Interface

SETTINGS_VARIABLE = "DJANGO_SETTINGS_MODULE"


def wsgi_settings(place: Place) -> str | None:
    """Those that the project's `wsgi.py` names, which may not be those of `manage.py`."""
    files = (os.path.join(path, _package(place), "wsgi.py") for path in (place.root, *place.more))
    return next(filter(None, map(django_settings, files)), None)


def _package(place: Place) -> str:
    return place.entry.module.partition(".")[0]


def application(place: Place) -> tuple[Any, Interface]:
    if wsgi_settings(place):
        import_module(f"{_package(place)}.wsgi")  # It may also read a .env file for the settings.
    os.environ.setdefault(SETTINGS_VARIABLE, place.entry.module)
    settings = import_module("django.conf").settings
    import_string = import_module("django.utils.module_loading").import_string
    import_module("django").setup(set_prefix=False)
    # Only a project that needs ASGI, as for Channels, has this setting.
    if path := getattr(settings, "ASGI_APPLICATION", None):
        return import_string(path), Interface.ASGI
    if path := settings.WSGI_APPLICATION:
        return import_string(path), Interface.WSGI
    return import_module("django.core.wsgi").get_wsgi_application(), Interface.WSGI

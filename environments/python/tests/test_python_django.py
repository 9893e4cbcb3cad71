"""A Django project runs from its manage.py, with its static files."""

import pytest
from python_build import Builder
from python_instance import Instance

SETTINGS = """
import os
SECRET_KEY = "x"
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["django.contrib.staticfiles"]
MIDDLEWARE = ["django.middleware.common.CommonMiddleware"]
ROOT_URLCONF = "shop.urls"
STATIC_URL = "static/"
MEDIA_URL = "media/"
STATICFILES_DIRS = ["assets"]
"""
DEFAULT = "import os\nos.environ.setdefault('DJANGO_SETTINGS_MODULE', 'shop.{}')\n"
PROJECT = {
    "manage.py": DEFAULT.format("local")
    + "from django.core.management import execute_from_command_line as run\nrun()",
    "shop/local.py": "raise SystemExit('these are for development')",
    "shop/settings.py": SETTINGS,
    "shop/wsgi.py": DEFAULT.format("settings"),
    "shop/asgi.py": "from django.core.asgi import get_asgi_application as get\napp = get()",
    "shop/urls.py": (
        "from django.http import HttpResponse\n"
        "from django.templatetags.static import static\n"
        "from django.urls import path\n"
        "page = lambda request: HttpResponse(f'{type(request).__name__} {static(\"a.css\")}')\n"
        "urlpatterns = [path('page/', page), path('fail', lambda _: 1 / 0)]\n"
        "from django.conf import settings, urls\n"
        "import django.conf.urls.static\n"
        "urlpatterns += urls.static.static(settings.MEDIA_URL, document_root='assets')"
    ),
    "assets/a.css": "a {}",
    "assets/.hidden": "secret",
}
PREFIX = {"X-Forwarded-Prefix": "/shop"}


@pytest.mark.parametrize(
    ("setting", "interface"), [("", "WSGI"), ("ASGI_APPLICATION = 'shop.asgi.app'", "ASGI")]
)
def test_a_project_without_debug(setting, interface):
    with Instance() as instance:
        instance.load({**PROJECT, "shop/settings.py": SETTINGS + setting})
        assert instance.request("/page", headers=PREFIX).headers["Location"] == "/shop/page/"
        page = instance.request("/page/", headers=PREFIX)
        assert page.text == f"{interface}Request /shop/static/a.css"
        style = instance.request("/static/a.css", headers=PREFIX)
        assert (style.text, style.headers["Content-Type"]) == ("a {}", "text/css")
        for name in (".hidden", "../manage.py", "%2e%2e/manage.py", "/etc/passwd", "", "%00", "b"):
            assert instance.request(f"/static/{name}").status == 404
        assert instance.log == ""

        refused = instance.request("/page/", headers={"Host": "other.example"})
        assert refused.status == 400
        assert "add 'other.example' to ALLOWED_HOSTS" in refused.text
        assert instance.request("/fail").status == 500
        assert "failed on GET /fail" in instance.log and "ZeroDivisionError" in instance.log


def test_urls_that_were_read_at_the_start_follow_the_prefix():
    early = PROJECT["shop/urls.py"] + "\nstatic('a.css')"
    with Instance() as instance:
        instance.load(
            {**PROJECT, "shop/settings.py": SETTINGS + "DEBUG = True", "shop/urls.py": early}
        )
        assert instance.request("/page/", headers=PREFIX).text.endswith(" /shop/static/a.css")
        assert instance.request("/media/a.css", headers=PREFIX).text == "a {}"
        assert instance.request("/page/").text.endswith(" /static/a.css")


def test_a_build_collects_the_static_files_for_a_manifest(tmp_path):
    storage = "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"
    more = f"STATIC_ROOT = 'all'\nSTORAGES = {{'staticfiles': {{'BACKEND': '{storage}'}}}}"
    built = Builder(tmp_path).build({**PROJECT, "shop/settings.py": SETTINGS + more})
    assert built.log == "Collected Django's static files\n"
    with Instance() as instance:
        instance.load(built.output)
        hashed = instance.request("/page/").text.split()[1]
        assert hashed != "/static/a.css"
        assert instance.request(hashed).text == "a {}"

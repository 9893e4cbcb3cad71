"""A package's own copies of the libraries that the runtime has already imported."""

import shutil
from importlib.util import find_spec

import pytest
from python_instance import FASTAPI, Instance

FLASK_FUNCTION = """
    import flask, {library}
    def main():
        page = flask.render_template_string("{{{{ request.path }}}}")
        return [page, getattr({library}, "EDITION", "installed"), {library}.__file__]
"""


def package_with(instance, code, library, addition="EDITION = 'own'"):
    package = instance.write({"main.py": code.format(library=library)})
    shutil.copytree(find_spec(library).submodule_search_locations[0], package / library)
    with open(package / library / "__init__.py", "a") as file:
        file.write(addition)
    return package


@pytest.mark.parametrize("library", ["flask", "werkzeug", "jinja2", "click", "requests"])
def test_the_packages_copy_wins_and_flask_works_with_it(library):
    with Instance() as instance:
        instance.load(package_with(instance, FLASK_FUNCTION, library))
        assert instance.request("/a").json[:2] == ["/a", "own"]
        assert instance.log == ""


def test_an_identical_copy_is_not_imported_again():
    with Instance() as instance:
        instance.load(package_with(instance, FLASK_FUNCTION, "flask", ""))
        assert instance.request().json[2] == find_spec("flask").origin


def test_a_flask_that_does_not_work_yields_to_the_installed_one():
    with Instance() as instance:
        instance.load(package_with(instance, FLASK_FUNCTION, "flask", "import absent"))
        assert instance.request("/a").json[:2] == ["/a", "installed"]
        assert "copies of flask (ModuleNotFoundError: No module named 'absent')" in instance.log


def test_a_module_that_only_shares_a_name_is_the_functions_alone():
    with Instance() as instance:
        code = FLASK_FUNCTION.format(library="click")
        instance.load({"main.py": code, "click.py": "EDITION = 'own'"})
        assert instance.request("/a").json[:2] == ["/a", "own"]


def test_a_failed_load_leaves_the_installed_libraries_in_place():
    with Instance() as instance:
        assert instance.specialize(package_with(instance, "1 / 0", "flask")).status == 500
        instance.load(FLASK_FUNCTION.format(library="flask"))
        assert instance.request("/a").json[:2] == ["/a", "installed"]


@pytest.mark.parametrize("library", ["starlette", "pydantic"])
def test_fastapi_works_with_the_packages_copy(library):
    code = """
        import asyncio, pydantic, starlette.requests
        asyncio.get_event_loop().run_until_complete(asyncio.sleep(0))
        class Answer(pydantic.BaseModel):
            edition: str
        def main(request):
            assert isinstance(request, starlette.requests.Request)
            return Answer(edition={library}.EDITION)
    """
    with Instance(FASTAPI) as instance:
        instance.load(package_with(instance, code, library))
        assert instance.request().json == {"edition": "own"}

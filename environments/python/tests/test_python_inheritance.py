"""What a call does not take over from the import, nor a forked child from its call."""

import pytest
from python_instance import FASTAPI, FLASK
from python_link import LinkedInstance

FORKING = """
    import itertools, os, sys
    endings = itertools.cycle([lambda: sys.exit(7), lambda: 1 / 0, lambda: ["child"]])

    %s main(*_):
        ending = next(endings)
        if child := os.fork():
            return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]
        return ending()
"""


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize(
    ("script", "keyword"),
    [(FLASK, "def"), (FLASK, "async def"), (FASTAPI, "async def")],
    ids=["flask", "flask-async", "fastapi"],
)
def test_a_forked_child_exits_and_does_not_answer(script, keyword, slots):
    with LinkedInstance(script) as instance:
        instance.load(FORKING % keyword, slots=slots)
        for ask in (instance.request, instance.over_http):
            assert [ask().json for _ in range(3)] == [[7], [1], [0]]
        assert instance.log.count("ZeroDivisionError") == 2


def test_a_fastapi_call_has_no_context_variable_of_the_import():
    with LinkedInstance(FASTAPI) as instance:
        instance.load("""
            import contextvars
            origin = contextvars.ContextVar("origin", default="none")
            origin.set("import")
            async def main(request): return origin.get()
        """)
        assert instance.request().json == instance.over_http().json == "none"

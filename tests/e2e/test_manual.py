"""The first pages do what they say for a new user, and the manual's links lead somewhere."""

import re
import subprocess

import pytest

from tests.e2e import manual
from tests.e2e.newcomer import *  # noqa: F403
from tests.harness.clients import ROOT, binary

pytestmark = pytest.mark.one_machine("these pages start a server of their own")

README, GETTING_STARTED = ROOT / "README.md", ROOT / "docs/getting-started.md"
RECIPES, VERSIONS = ROOT / "docs/recipes.md", ROOT / "docs/versions.md"
LEFT_OUT = {
    README: {"make install": "it compiles; `install` runs the rest of it"},
    GETTING_STARTED: {},
    RECIPES: {},
    VERSIONS: {},
}
END_OF_BLOCK = "\x1e"


def install(user, tmp_path):
    """`make install`, with the binary under test in place of a build."""
    (tmp_path / "release").mkdir()
    (tmp_path / "release/fissile").symlink_to(binary().resolve())
    subprocess.run(
        ["make", "--assume-old=build", "install", f"TARGET={tmp_path}"],
        cwd=ROOT,
        env=user.env,
        check=True,
    )
    user.own(user.home)


def follow(page, user):
    """Runs a page's commands in one shell, checks its `text` blocks, and gives all the output."""
    scripts, promises, met = [], [], []
    for language, text in manual.blocks(page):
        assert language in ("sh", "text"), f"a block that is neither run nor compared:\n{text}"
        if language == "text":
            promises.append((len(scripts) - 1, text))
            continue
        scripts.append("")
        for line in text.splitlines(keepends=True):
            if (command := line.partition(" #")[0].strip()) in LEFT_OUT[page]:
                met.append(command)
            else:
                scripts[-1] += line
    assert met == list(LEFT_OUT[page])

    script = f"\necho {END_OF_BLOCK}\n".join(scripts)
    script = script.replace("localhost:8888", f"localhost:{user.ports['ROUTER']}")
    script = script.replace("localhost:8889", f"localhost:{user.ports['CONTROL']}")
    assert not re.search(r":(8888|8889|9464)\b", script), "a port that may be another server's"
    # curl succeeds whatever the status, unless it is told not to.
    printed = user.shell(f'curl() {{ command curl --fail-with-body "$@"; }}\n{script}')
    for index, text in promises:
        for line in text.splitlines():
            assert line in printed.split(END_OF_BLOCK)[index], scripts[index]
    return printed


def test_the_readmes_commands_get_a_function_answering(newcomer, tmp_path):
    install(newcomer, tmp_path)
    printed = follow(README, newcomer)
    assert "\nHello, world!\n" in printed
    assert f":{newcomer.ports['CONTROL']}/console/" in printed


@pytest.mark.parametrize(
    ("page", "word"),
    [(GETTING_STARTED, "invocationId"), (RECIPES, "/visits/")],
    ids=["getting-started", "recipes"],
)
def test_a_page_prints_what_it_shows(newcomer, tmp_path, page, word):
    install(newcomer, tmp_path)
    newcomer.env["PATH"] = f"{newcomer.home}/.local/bin:{newcomer.env['PATH']}"
    assert word in follow(page, newcomer)


@pytest.mark.slow
def test_the_guide_to_versions_prints_what_it_shows(newcomer, tmp_path):
    install(newcomer, tmp_path)
    newcomer.env["PATH"] = f"{newcomer.home}/.local/bin:{newcomer.env['PATH']}"
    newcomer.shell("fissile serve &\nfissile env create --name python --image python")
    assert "pay-v2" in follow(VERSIONS, newcomer)


def test_every_relative_link_leads_to_a_file_and_a_heading():
    found = [(page, *link) for page in manual.PAGES for link in manual.links(page)]
    anchors = {page: manual.anchors(page) for page in manual.PAGES}
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page, link, target, anchor in found
        if not (target.is_relative_to(ROOT) and target.exists())
        or (anchor and anchor not in anchors.get(target, ()))
    ]
    assert len(found) > len(manual.PAGES)
    assert not broken, "\n".join(broken)


def test_the_readme_leads_to_every_page():
    linked = {target for _, target, _ in manual.links(README)}
    assert set(manual.PAGES) - linked == {README}

"""Reading the manual's Markdown: its code blocks, headings and links."""

import re
import textwrap
from collections import Counter

from tests.harness.clients import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^ *```(?P<language>\w*)\n(?P<fenced>(?:.*\n)*?) *```$"
    r"|(?<=\n\n)(?P<indented>(?: {4}.*\n+)+)",
    re.MULTILINE,
)
CODE_SPAN = re.compile(r"(`+)(?!`).+?(?<!`)\1(?!`)", re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")


def blocks(page):
    """Each code block's language and text. An indented one is `sh`."""
    return [
        ("sh", textwrap.dedent(found["indented"]))
        if found["indented"]
        else (found["language"], found["fenced"])
        for found in BLOCK.finditer(page.read_text())
    ]


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """Those that GitHub gives the headings."""
    seen, found = Counter(), set()
    for heading in re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE):
        name = re.sub(r"[^\w\- ]", "", LINK.sub("", heading).lower()).replace(" ", "-")
        found.add(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found


def links(page):
    """Each relative link as it is written, the file that it names, and its anchor."""
    for link in LINK.findall(CODE_SPAN.sub("", prose(page))):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor

"""One requirement, whichever tool's file it was written in."""

import re
from dataclasses import dataclass, replace

from report import BuildError

_STANDARD = re.compile(
    r"\s*(?P<name>[A-Za-z0-9][\w.-]*)\s*(?P<extras>\[[^]]*\])?\s*"
    r"(?:@\s*(?P<url>\S+?)|(?P<versions>[(<>=!~][^;\n]*))?\s*(?:;(?P<marker>.*))?"
)


@dataclass(frozen=True)
class Dependency:
    name: str
    versions: str = ""
    #: With their brackets.
    extras: str = ""
    url: str = ""
    marker: str = ""
    #: The only index that it may come from.
    index: str = ""

    @classmethod
    def parse(cls, text: str) -> "Dependency":
        if not (parts := _STANDARD.fullmatch(text)):
            raise BuildError(f"This requirement is malformed: {text}")
        return cls(**{name: value.strip() for name, value in parts.groupdict("").items()})

    @property
    def key(self) -> str:
        return normalized(self.name)

    def only_if(self, marker: str) -> "Dependency":
        both = " and ".join(f"({each})" for each in (self.marker, marker) if each)
        return replace(self, marker=both) if marker else self

    def __str__(self) -> str:
        origin = f" @ {self.url}" if self.url else self.versions
        return f"{self.name}{self.extras}{origin}" + (f" ; {self.marker}" if self.marker else "")


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def git_url(repository: str, revision: str | None, folder: str | None) -> str:
    # pip does not take Git's short form, git@host:path.
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+"))
    return (
        f"git+{url}"
        + (f"@{revision}" if revision else "")
        + (f"#subdirectory={folder}" if folder else "")
    )

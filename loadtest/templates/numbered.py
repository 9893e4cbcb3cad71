"""Answers with its number."""


def main() -> str:
    return "@number"

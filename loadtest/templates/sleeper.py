"""Takes a known time, and next to no CPU."""

import time


def main() -> str:
    time.sleep(float("@seconds"))
    return "Done\n"

"""How many GPU machines some work is worth, and how to spread actors over them."""

import math
from collections import Counter
from collections.abc import Sequence

ASSUMED_START_SECONDS = 300.0  # to boot a machine, pull the image and load a model


def worth_having(present: int, work_seconds: float, start_seconds: float) -> int:
    """Those that are up, or as many as would each work for longer than it took to start."""
    return max(1, present, int(work_seconds / max(start_seconds, 1)))


def spread(homes: Sequence[str | None], machines: Sequence[str]) -> list[str]:
    """A machine for each actor, with the fewest moves that make the counts differ by at most one."""
    counts = Counter(homes)
    fullest_first = sorted(machines, key=lambda machine: -counts[machine])
    room = Counter(fullest_first[number % len(machines)] for number in range(len(homes)))
    staying = {}
    for actor, home in enumerate(homes):
        if home is not None and room[home]:
            room[home] -= 1
            staying[actor] = home
    vacancies = room.elements()
    return [staying.get(actor) or next(vacancies) for actor in range(len(homes))]


def spell_seconds(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds > 2 * 3600 else f"{math.ceil(seconds / 60)} min"

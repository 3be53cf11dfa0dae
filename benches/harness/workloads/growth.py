"""What a record costs the broker when there is ten times as much of something."""

from collections.abc import Callable, Iterator
from functools import partial

from ..scenario import CPU, OURS, Reading, Row, Scenario, Session
from ..systems.cluster import Shape
from .inputs import Load, on_new_topics, write_and_read

BOTH = "produce", "consume"


def on_one_topic(name: str, load: Load, session: Session) -> Iterator[Reading]:
    """Its partitions and groups are made in the rehearsal, and not counted."""
    session.cluster.create_topic(name, load.partitions, session.system)
    while True:
        yield write_and_read(name, load, name, session)


def _data(millions: int) -> Load:
    return Load(millions * 10**6)


def _partitions(count: int) -> Load:
    # Without keys a batch goes to one partition whole, so batches are the same for any count.
    return Load(2_000_000, partitions=count, writer={"batch_bytes": 16 * 1024})


def _groups(count: int) -> Load:
    return Load(150_000, reader={"groups": count})


def _consumers(count: int) -> Load:
    return Load(3_000_000, reader={"consumers": count, "mode": "shared"})


# A name, its load, the smaller amount, and the actions whose cost may grow with it.
_GROWING: list[tuple[str, Callable[[int], Load], int, tuple[str, ...]]] = [
    ("{}M-records", _data, 1, BOTH),
    ("{}-partitions", _partitions, 100, BOTH),
    ("{}-groups", _groups, 20, ("consume",)),
    ("{}-consumers", _consumers, 10, ("consume",)),
]


def _scenarios() -> Iterator[Scenario]:
    for pattern, load, amount, actions in _GROWING:
        small, large = pattern.format(amount), pattern.format(10 * amount)
        for name, loaded in ((small, load(amount)), (large, load(10 * amount))):
            rows = tuple(
                Row(f"{action}-{name}", CPU, f"{action}-{small}" if name == large else None)
                for action in actions
            )
            repeats = on_new_topics if load is _data else on_one_topic
            # A cluster for each, so that the smaller does not pay for the larger's idle parts.
            yield Scenario(rows, Shape(1, name), OURS, partial(repeats, name, loaded))


SCENARIOS = list(_scenarios())

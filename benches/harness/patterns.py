"""Routes seeded keys by seeded patterns through Stratalog and through RabbitMQ, and compares."""

import argparse
import json
import random
import sys
from contextlib import closing
from pathlib import Path

from .install import BINARY
from .processes import run
from .systems.cluster import Shape
from .systems.rabbitmq import RabbitMq
from .systems.stratalog import Stratalog

PATTERNS, KEYS = 150, 200
SHAPE = Shape(1, owner="patterns")
# Few words, so that many pairs match. In a key, a wildcard is a word like any other.
PATTERN_WORDS = ["a", "b", "A", "é", "", "*", "*", "#", "#"]
KEY_WORDS = ["a", "a", "a", "b", "b", "A", "é", "", "*", "#"]
# With `#` among the patterns, no key is unroutable.
CORNERS = ["", ".", "..", "#", "*", "#.#", "*.#", "#.*", "a", "a.", ".a"]

# For each pattern, the numbers of the keys that it took.
Matches = list[list[int]]


def phrases(rng: random.Random, words: list[str], count: int) -> list[str]:
    found = dict.fromkeys(CORNERS)
    while len(found) < count:
        found[".".join(rng.choices(words, k=rng.randint(1, 6)))] = None
    return list(found)


def by_stratalog(binary: Path, patterns: list[str], keys: list[str]) -> Matches:
    with closing(Stratalog(binary, SHAPE)) as cluster:
        cluster.reset()
        cluster.start()
        topics = [f"pattern{number}" for number in range(len(patterns))]
        cluster.ask("exchange", "create", "x", "--type=topic")
        for topic, pattern in zip(topics, patterns, strict=True):
            cluster.create_topic(topic, 1, cluster.product)
            cluster.ask("exchange", "bind", "x", topic, f"--key={pattern}")
        for number, key in enumerate(keys):
            cluster.ask("publish", "x", str(number), f"--routing-key={key}")
        printed = (run(cluster.command("consume", topic, "--until=end")) for topic in topics)
        return [[int(number) for number in values.split()] for values in printed]


def by_rabbitmq(patterns: list[str], keys: list[str]) -> Matches:
    with closing(RabbitMq(SHAPE)) as cluster:
        cluster.reset()
        cluster.start()
        options = {"patterns": json.dumps(patterns), "routing_keys": json.dumps(keys)}
        matches: Matches = cluster.drive("go", "match", options)["matches"]
        return matches


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python3 -m {__spec__.name}", description=__doc__)
    parser.add_argument("--stratalog", type=Path, default=BINARY)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    patterns, keys = phrases(rng, PATTERN_WORDS, PATTERNS), phrases(rng, KEY_WORDS, KEYS)
    ours = by_stratalog(arguments.stratalog.resolve(), patterns, keys)
    theirs = by_rabbitmq(patterns, keys)
    differences = 0
    for pattern, our, their in zip(patterns, ours, theirs, strict=True):
        for number, key in enumerate(keys):
            if our.count(number) != their.count(number):
                differences += 1
                copies = f"Stratalog {our.count(number)}, RabbitMQ {their.count(number)}"
                print(f"pattern {pattern!r}, key {key!r}: {copies}")
    matched = sum(map(len, theirs))
    print(f"{PATTERNS * KEYS} pairs, {matched} match in RabbitMQ, {differences} differ")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())

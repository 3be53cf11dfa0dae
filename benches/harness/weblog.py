"""A seeded, made-up log of a web shop's services, in JSON lines."""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from .install import WORK

# About 20 MB: no batch holds a line twice, and each is compressed by itself.
LINES = 50_000
SERVICES = ["gateway", "catalog", "cart", "checkout", "search", "accounts", "payments"]
ROUTES = [
    ("GET", "/api/v2/products/{number}"),
    ("GET", "/api/v2/search?q={word}&page={small}"),
    ("GET", "/api/v2/users/{number}/orders"),
    ("POST", "/api/v2/carts/{number}/items"),
    ("POST", "/api/v2/orders"),
    ("DELETE", "/api/v2/carts/{number}/items/{small}"),
]
WORDS = ["kettle", "lamp", "desk", "socks", "charger", "tent", "novel", "drill", "mug", "helmet"]
AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/{small}.0.0.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_{small} like Mac OS X) Mobile Safari/604.1",
    "ShopApp/7.{small}.2 (Android 15)",
]
# A status, its level and message, and how often it comes.
OUTCOMES = {
    (200, "info", "request completed"): 90,
    (404, "warn", "no such resource"): 6,
    (429, "warn", "rate limit exceeded for this client"): 3,
    (503, "error", "upstream timed out while reading the response header"): 1,
}


@cache
def weblog() -> Path:
    rng, now = random.Random(0), datetime(2026, 3, 2, 9, tzinfo=UTC)
    lines = []
    for _ in range(LINES):
        now += timedelta(milliseconds=rng.expovariate(1))
        blanks = {
            "number": int(10 ** rng.uniform(1, 7)),
            "small": rng.randint(1, 9),
            "word": rng.choice(WORDS),
        }
        service, (method, path) = rng.choice(SERVICES), rng.choice(ROUTES)
        [(status, level, message)] = rng.choices(list(OUTCOMES), list(OUTCOMES.values()))
        line = {
            "time": now.isoformat(),
            "level": level,
            "service": service,
            "host": f"{service}-{rng.randint(1, 12)}.eu-west.internal",
            "message": message,
            "trace_id": uuid.UUID(int=rng.getrandbits(128)).hex,
            "method": method,
            "path": path.format(**blanks),
            "status": status,
            "duration_ms": round(rng.lognormvariate(3, 1), 2),
            "bytes": int(rng.lognormvariate(8, 1.5)),
            "user_id": rng.randint(1, 500_000),
            "client_ip": "10." + ".".join(map(str, rng.randbytes(3))),
            "user_agent": rng.choice(AGENTS).format(**blanks),
        }
        lines.append(json.dumps(line, separators=(",", ":")) + "\n")
    file = WORK / "weblog.jsonl"
    file.write_text("".join(lines))
    return file


def mean_line_bytes() -> int:
    """Without the line feed."""
    return round(weblog().stat().st_size / LINES) - 1

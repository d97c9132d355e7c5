"""Races Django's cache, and hashes filled in pieces, against invalidations.

The server at the given port guards `:1:user:{id}` and `profile:{id}`.
"""

import itertools
import sys
import time
from collections.abc import Callable

import redis
from django.conf import settings
from django.core.cache import cache

# The fill guard promises nothing about a slower fill.
LONGEST_FILL_SECONDS = 0.24
IDS = itertools.count(1)
PORT = int(sys.argv[1])
SERVER = redis.Redis("127.0.0.1", PORT, decode_responses=True)

Select = Callable[[], str]


def invalidate(key: str) -> None:
    SERVER.execute_command("UNSTALE", "INVALIDATE", "test", key)


def promptly(race: Callable[[int], object]) -> tuple[int, object]:
    """Plays a race on new ids until it is quick enough. Gives the id and the outcome."""
    while True:
        row, started = next(IDS), time.monotonic()
        outcome = race(row)
        if time.monotonic() - started < LONGEST_FILL_SECONDS:
            return row, outcome


def get_then_set(key: str, select: Select) -> str:
    value = cache.get(key)
    if value is None:
        value = select()
        cache.set(key, value)
    return value


def get_many_then_set_many(key: str, select: Select) -> str:
    found = cache.get_many([key])
    if not found:
        found = {key: select()}
        cache.set_many(found)
    return found[key]


def django_keeps_only_the_new_value(read: Callable[[str, Select], str]) -> None:
    def race(row: int) -> object:
        key = f"user:{row}"

        def overtaken() -> str:
            invalidate(cache.make_key(key))
            return "old"

        return read(key, overtaken), read(key, lambda: "new")

    row, values = promptly(race)
    assert values == ("old", "new"), values
    assert read(f"user:{row}", lambda: "loaded again") == "new"
    assert SERVER.ttl(f":1:user:{row}") > 200


def fill_in_pieces(key: str, value: str, overtaken_at: str | None = None) -> None:
    assert SERVER.hgetall(key) == {}
    for field in "abc":
        if field == overtaken_at:
            invalidate(key)
        SERVER.hset(key, field, value)
    SERVER.expire(key, 300)


def a_hash_is_never_old_or_partial(overtaken_at: str) -> None:
    def race(row: int) -> object:
        fill_in_pieces(f"profile:{row}", "old", overtaken_at)
        return SERVER.keys(f"profile:{row}")

    row, left = promptly(race)
    assert left == [], (overtaken_at, left)
    time.sleep(0.3)
    fill_in_pieces(f"profile:{row}", "new")
    assert SERVER.hgetall(f"profile:{row}") == dict.fromkeys("abc", "new")


def main() -> None:
    backend = "django.core.cache.backends.redis.RedisCache"
    location = f"redis://127.0.0.1:{PORT}"
    settings.configure(CACHES={"default": {"BACKEND": backend, "LOCATION": location}})
    unnamed = {"user:1:lock": "mine", "session:1": "cart", "visits": 1}
    assert all(cache.add(key, value) for key, value in unnamed.items())
    for read in (get_then_set, cache.get_or_set, get_many_then_set_many):
        django_keeps_only_the_new_value(read)
    for field in "abc":
        a_hash_is_never_old_or_partial(field)
    assert cache.get_many(unnamed) == unnamed
    assert cache.incr("visits") == 2


main()

"""Writes numbered keys through redis-py for ever, and prints each number once it reads back.

Usage: failover.py sentinel|cluster PORT...
"""

import itertools
import sys
import time

import redis
from redis.cluster import ClusterNode


def connect(mode: str, ports: list[int]) -> redis.Redis | redis.RedisCluster:
    if mode == "cluster":
        nodes = [ClusterNode("127.0.0.1", port) for port in ports]
        return redis.RedisCluster(startup_nodes=nodes, socket_timeout=5)
    addresses = [("127.0.0.1", port) for port in ports]
    return redis.Sentinel(addresses, socket_timeout=5).master_for("main")


def store(client: redis.Redis | redis.RedisCluster, number: int) -> bool:
    try:
        client.set(f"redis-py:{number}", number)
        if client.get(f"redis-py:{number}") == str(number).encode():
            return True
        print("error: the value is gone", flush=True)
    except (redis.RedisError, redis.exceptions.RedisClusterException) as error:
        print("error:", repr(error), flush=True)
    return False


def main(mode: str, *ports: str) -> None:
    client = connect(mode, [int(port) for port in ports])
    for number in itertools.count(1):
        while not store(client, number):
            time.sleep(0.1)
        print(number, flush=True)
        time.sleep(0.002)


main(*sys.argv[1:])

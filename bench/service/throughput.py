#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Loads the example service, and the same code with no isolation, in alternating rounds. Every reply is checked."""

import argparse
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median

from peers import Connection, Server, backend, connect, cpu_seconds, memory_mib, message, note, start

TENANTS = [f"t{i}" for i in range(32)]
BACKEND_SECONDS = 0.005
QUEUED = 128
NAP_SECONDS = 0.0003

Exchange = tuple[bytes, bytes]  # what is sent, and what must come back
Client = Callable[[Connection, list[Exchange], float], int]


def exchanges(tenants: Sequence[str], fields: int) -> list[Exchange]:
    """Notes for the tenants in turn, half as XML and half as YAML. Each field is about 60 bytes."""
    extra = {f"field{i}": "lorem ipsum " * 4 for i in range(fields - 2)}
    return [
        (
            message(verb, tenant, note(verb, title=tenant + verb, text="x" * 48, **extra)),
            message("ok", "", tenant + verb),
        )
        for verb, tenant in product(("xml", "yaml"), tenants)
    ]


def check(got: bytes, wanted: bytes) -> None:
    if got != wanted:
        sys.exit(f"a wrong reply: {got[:200]!r}")


def one_at_a_time(connection: Connection, work: list[Exchange], until: float) -> int:
    done = 0
    for request, reply in cycle(work):
        if time.monotonic() > until:
            break
        connection.send(request)
        check(connection.read(len(reply)), reply)
        done += 1
    return done


def pipelined(connection: Connection, work: list[Exchange], until: float) -> int:
    """Keeps requests queued, so the service never idles. It naps rather than wait for replies, since waking it for
    each would add to the cost of both sides and so flatter their ratio."""
    upcoming = cycle(work)
    awaited: deque[bytes] = deque()
    received = b""
    done = 0
    while (sending := time.monotonic() < until) or awaited:
        if sending:
            batch = list(islice(upcoming, QUEUED - len(awaited)))
            connection.send(b"".join(request for request, _ in batch))
            awaited.extend(reply for _, reply in batch)
        time.sleep(NAP_SECONDS)
        received += connection.socket.recv(1 << 16) or sys.exit("the service has hung up")
        while awaited and len(received) >= len(awaited[0]):
            check(received[: len(awaited[0])], awaited[0])
            received = received[len(awaited.popleft()) :]
            done += 1
    return done


@dataclass
class Side:
    servers: list[Server]
    connections: list[tuple[Connection, list[Exchange]]]
    rates: list[float] = field(default_factory=list)
    cpus: list[float] = field(default_factory=list)

    def total(self, figure: Callable[[str], float]) -> float:
        return sum(figure(str(server.process.pid)) for server in self.servers)

    def run(self, client: Client, seconds: float) -> None:
        began, cpu = time.monotonic(), self.total(cpu_seconds)
        with ThreadPoolExecutor(len(self.connections)) as threads:
            done = sum(threads.map(lambda pair: client(pair[0], pair[1], began + seconds), self.connections))
        took = time.monotonic() - began
        self.rates.append(done / took)
        self.cpus.append((self.total(cpu_seconds) - cpu) / took)


def compare(
    title: str, args: argparse.Namespace, client: Client, connections: int, commands: dict[str, list[list[str]]]
) -> None:
    """Each side is one or more processes, which share the connections. The first side is the peer of the others."""
    work = [exchanges(TENANTS[i::connections], args.fields) for i in range(connections)]
    with ExitStack() as stack:
        sides = {}
        for name, processes in commands.items():
            servers = [stack.enter_context(start(*command)) for command in processes]
            pairs = [(stack.enter_context(connect(server)), share) for server, share in zip(cycle(servers), work)]
            sides[name] = Side(servers, pairs)
        for _, side in product(range(1 + args.rounds), sides.values()):  # The first round only warms up.
            side.run(client, args.seconds)

        if client is pipelined and min(median(side.cpus) for side in sides.values()) < 0.8:
            print("\nA service was often idle, so the next table does not measure its speed.")
        size = sum(len(request) for request, _ in work[0]) / len(work[0])
        print(f"\n{title}: {len(TENANTS)} tenants, requests of {size:.0f} bytes")
        print(f"{'':28}requests/s  CPUs used  memory MiB  ratio  (of rounds)")
        peer = next(iter(sides.values()))
        for name, side in sides.items():
            ratios = [ours / theirs for ours, theirs in zip(side.rates, peer.rates, strict=True)][1:]
            figures = f"{median(side.rates[1:]):10.0f}{median(side.cpus[1:]):11.2f}{side.total(memory_mib):12.1f}"
            print(f"{name:28}{figures}{median(ratios):7.2f}  ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    options.add_argument("--build", type=Path, default="build", help="meson's folder")
    options.add_argument("--fields", type=int, default=16, help="in each note; at least 2")
    options.add_argument("--rounds", type=int, default=15, help="turns of each side")
    options.add_argument("--seconds", type=float, default=0.25, help="of a turn")
    args = options.parse_args()
    ours, peer = str(args.build / "examples/service/service"), str(args.build / "bench/service/service-unisolated")
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2:
        sys.exit("this needs two CPUs")

    with backend(lambda _: time.sleep(BACKEND_SECONDS)) as option:
        waiting = {"no isolation": [[peer, option]], "libxpfo": [[ours, option]]}
        compare("32 connections and a 5 ms backend", args, one_at_a_time, len(TENANTS), waiting)

    two = {"no isolation": [[peer]], "libxpfo, two threads": [[ours]], "libxpfo, two processes": [[ours], [ours]]}
    compare("Two busy workers, no backend", args, pipelined, 2, two)

    os.sched_setaffinity(0, {max(cpus)})
    pin = ["taskset", "-c", str(min(cpus))]
    one = {
        "no isolation": [[*pin, peer]],
        "libxpfo": [[*pin, ours]],
        "libxpfo, default hot_bytes": [[*pin, ours, "--hot-mib=0"]],
    }
    compare("One worker thread, no backend", args, pipelined, 1, one)


if __name__ == "__main__":
    main()

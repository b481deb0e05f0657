#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Loads the example server while tenants come, change and go. Fails on a wrong reply, or if what it holds grows."""

import http.client
import random
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from harness import Server, memory_mib, parser, serve

RESCAN_MS = 100
SAMPLES = 20


class Sample(NamedTuple):
    memory_mib: float
    mappings: int
    descriptors: int


class Tenants:
    """The folder. Each script signs its replies, so one from the wrong tenant shows."""

    def __init__(self, folder: Path, script: str, count: int) -> None:
        self.folder, self.script = folder, script
        self.live = deque(f"t{i}" for i in range(count))
        self.made = count
        for name in self.live:
            self.write(name)
        self.coming = self.add()

    def write(self, name: str) -> None:
        signer = f"\nlocal inner = handle function handle(query) return '{name} ' .. inner(query) end\n"
        (self.folder / ".new").write_text(self.script + signer)
        (self.folder / ".new").replace(self.folder / f"{name}.lua")

    def add(self) -> str:
        self.made += 1
        self.write(f"t{self.made}")
        return f"t{self.made}"

    def churn(self, client: "Client") -> None:
        """Once the newest tenant is served, the oldest goes, another is reloaded under load, and the next comes."""
        if client.get(self.coming)[0] == 404:
            return
        self.live.append(self.coming)
        (self.folder / f"{self.live.popleft()}.lua").unlink()
        self.write(random.choice(self.live))
        self.coming = self.add()


class Client:
    def __init__(self, server: Server) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)

    def get(self, name: str) -> tuple[int, bytes]:
        self.connection.request("GET", f"/{name}?shelf={random.randrange(10000)}&user=u{random.randrange(10000)}")
        reply = self.connection.getresponse()
        return reply.status, reply.read()


def sample(pids: list[str]) -> Sample:
    return Sample(
        sum(memory_mib(pid) for pid in pids),
        sum(len(Path("/proc", pid, "maps").read_text().splitlines()) for pid in pids),
        sum(len(list(Path("/proc", pid, "fd").iterdir())) for pid in pids),
    )


def flat(samples: list[Sample]) -> bool:
    """Compares the last quarter of the run with the second; the first is warm-up."""
    steady = True
    for field, column in zip(Sample._fields, zip(*samples, strict=True), strict=True):
        early, late = mean(column[SAMPLES // 4 : SAMPLES // 2]), mean(column[-SAMPLES // 4 :])
        steady &= late <= early * 1.05
        print(f"{field:12} {early:8.1f} -> {late:8.1f}  {late / early - 1:+.1%}")
    return steady


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seconds", type=int, default=600, help="of load")
    options.add_argument("--rate", type=int, default=2000, help="requests a second, at most")
    options.add_argument("--workers", type=int, default=2, help="processes")
    args = options.parse_args()
    random.seed(1)
    requests = errors = 0
    samples: list[Sample] = []

    with tempfile.TemporaryDirectory() as folder:
        tenants = Tenants(Path(folder), args.script.read_text(), args.tenants)
        with serve(args.server, "--scripts", folder, f"--workers={args.workers}", f"--rescan-ms={RESCAN_MS}") as server:
            pids = [worker["pid"] for worker in server.stats("worker")]
            client = Client(server)
            start = time.monotonic()
            print("seconds  requests  errors  tenants made  memory MiB  mappings  descriptors")
            while len(samples) < SAMPLES:
                burst_end = time.monotonic() + RESCAN_MS / 1000
                # A few tenants are busy enough to become hot, and each is in turn as it ages.
                for _ in range(args.rate * RESCAN_MS // 1000):
                    name = tenants.live[int(random.random() ** 3 * args.tenants)]
                    status, body = client.get(name)
                    requests += 1
                    if status != 200 or not body.startswith(f"{name} ".encode()):
                        errors += 1
                        print(f"{name}: {status} {body!r}", file=sys.stderr)
                client.connection.close()  # connections come and go too
                tenants.churn(client)
                time.sleep(max(0, burst_end - time.monotonic()))
                elapsed = time.monotonic() - start
                if elapsed >= args.seconds * (len(samples) + 1) / SAMPLES:
                    samples.append(sample(pids))
                    row = (elapsed, requests, errors, tenants.made, *samples[-1])
                    print("{:7.0f}{:10}{:8}{:14}{:12.1f}{:10}{:13}".format(*row), flush=True)
    if not flat(samples) or errors:
        sys.exit("FAILED")
    print("no errors; memory, mappings and descriptors are flat")


if __name__ == "__main__":
    main()

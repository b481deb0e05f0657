# SPDX-License-Identifier: MIT
"""Starts an example server on loopback, and reads what it and the kernel say about it."""

import argparse
import os
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    result.add_argument("--server", type=Path, default="build/examples/lua-server", help="the program")
    result.add_argument("--script", type=Path, default=HERE / "shop.lua", help="what each tenant runs")
    result.add_argument("--tenants", type=int, default=64, help="how many")
    return result


@dataclass
class Server:
    url: str
    port: int
    process: subprocess.Popen[str]

    def stats(self, subject: str) -> list[dict[str, str]]:
        """The lines of the statistics page about each "worker" or each "tenant"."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + "-/stats") as page:
            lines = page.read().decode().splitlines()
        return [dict(field.split("=") for field in line.split()) for line in lines if line.startswith(subject)]


@contextmanager
def serve(*command: str | Path, status: int = 0) -> Iterator[Server]:
    """Runs a server, which must end with that status when it is told to stop."""
    with subprocess.Popen([*command, "--port=0"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url = process.stdout.readline().removeprefix("listening on ").strip()
            if not url:
                sys.exit("the server did not start")
            yield Server(url, int(url.rstrip("/").rpartition(":")[2]), process)
        finally:
            process.terminate()
    if process.returncode != status:
        sys.exit(f"the server ended with status {process.returncode}")


def cpu_seconds(pid: str) -> float:
    fields = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: str) -> float:
    """Private memory, page tables, and all pages of the pool's files, mapped or not."""
    proc = Path("/proc", pid)
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    kib = sum(int(status[field].split()[0]) for field in ("RssAnon", "VmPTE"))
    for fd in (proc / "fd").iterdir():
        try:
            kib += fd.stat().st_blocks // 2 if str(fd.readlink()).startswith("/memfd:") else 0
        except FileNotFoundError:  # closed since the listing
            continue
    return kib / 1024

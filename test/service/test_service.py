# SPDX-License-Identifier: MIT
"""The example service: its answers, and who can read a tenant's secret afterwards.

The arguments are the service, its build without xpfo-malloc, and the probe.
"""

import os
import secrets
import socket
import subprocess
import sys
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench/service"))
from peers import backend, connect, message, note, start

SERVICE, WITHOUT_MALLOC, PROBE = (Path(arg).resolve() for arg in sys.argv[1:4])
TENANTS = [f"t{i}" for i in range(16)]


def objection(body):
    return f"no to {body}" if "forbidden" in body else None


def malformed(secret):
    """Requests that are refused, each with the start of its error. Some errors quote the secret."""
    return [
        ("xml", f"<{secret}><b></{secret}>", "bad XML: "),
        ("xml", f"<note><text>{secret}", "bad XML: "),
        ("xml", f"<note>&{secret};</note>", f"bad XML: Entity '{secret}' not defined"),
        ("xml", f"<!DOCTYPE note [<!ENTITY e '{secret}'>]><note><text>&e;</text></note>", "bad XML: a DTD"),
        ("xml", "<a>" * 10000 + secret, "bad XML: "),
        ("xml", "", "bad XML: Document is empty"),
        ("xml", note("xml", text=secret), "a note needs a title and a text"),
        ("yaml", f"title: '{secret}", "bad YAML: found unexpected end of stream"),
        ("yaml", f"title: {secret}\0", "bad YAML: control characters"),
        ("yaml", f"title: [{secret}]\ntext: x", "bad YAML: it must be one mapping"),
        ("yaml", f"title: &a {secret}\ntext: *a", "bad YAML: it must be one mapping"),
        ("yaml", f"title: a\ntext: b\n---\n{secret}", "bad YAML: it must be one mapping"),
        ("yaml", "[" * 60000 + secret, "bad YAML: it must be one mapping"),
        ("yaml", "", "bad YAML: it must be one mapping"),
        ("yaml", note("yaml", title="forbidden", text=secret), "the backend refuses: no to title: forbidden"),
        ("get", "forbidden", "no such note"),
        ("get", secret, "no such note"),
        ("json", secret, "the verb must be"),
    ]


class Case(unittest.TestCase):
    def start(self, *command, objection=objection):
        self.server = self.enterContext(start(*command, self.enterContext(backend(objection))))

    def connect(self):
        return self.enterContext(connect(self.server))

    def assert_error(self, reply, text):
        self.assertEqual((reply[0], reply[1][: len(text)]), ("error", text))


class Secrets(Case):
    def exercise(self, program, *settings):
        """Each tenant has a connection of its own, and all share one more, whose thread lives on."""
        self.start("env", f"LD_PRELOAD={PROBE}", *settings, program)
        self.secrets = {tenant: "s" + secrets.token_hex(12) for tenant in TENANTS}
        with ThreadPoolExecutor(len(TENANTS)) as threads:
            list(threads.map(self.converse_alone, TENANTS))
        self.await_exits()
        shared = self.connect()
        for tenant in TENANTS:
            self.converse(shared, tenant)
        # The last reply comes from inside its tenant. This one shows that the thread has left.
        self.assertEqual(shared.ask("get", "bystander", "xml"), ("error", "no such note"))

    def await_exits(self):
        """A thread enters its tenants as it exits, and the host can read a tenant that is open."""
        proc = Path("/proc", str(self.server.process.pid))
        name = (proc / "comm").read_text()
        while True:
            with suppress(FileNotFoundError, ProcessLookupError):
                if [task.read_text() for task in proc.glob("task/*/comm")].count(name) == len(["main", "probe"]):
                    return
            time.sleep(0.01)

    def converse_alone(self, tenant):
        with connect(self.server) as client:
            self.converse(client, tenant)

    def converse(self, client, tenant):
        secret = self.secrets[tenant]
        for verb in "xml", "yaml":
            self.assertEqual(client.ask(verb, tenant, note(verb, title=verb, text=verb + secret)), ("ok", verb))
        for verb, body, error in malformed(secret):
            self.assert_error(client.ask(verb, tenant, body), error)
        for verb in "xml", "yaml":
            self.assertEqual(client.ask("get", tenant, verb), ("ok", verb + secret))

    def probe(self, *words):
        process = self.server.process
        os.write(process.stdin.fileno(), b" ".join(words) + b"\n")
        answer = process.stdout.readline()
        self.assertTrue(answer, "the probe did not answer")
        return answer.strip()

    def look(self, how, inside, owner):
        return self.probe(how.encode(), inside.encode(), bytes(byte ^ 0xFF for byte in self.secrets[owner].encode()))

    def leaks(self, how, nothing):
        """Looks for each tenant's secret from inside the next tenant, and from the host."""
        neighbours = list(zip(TENANTS[1:] + TENANTS[:1], TENANTS, strict=True))
        views = neighbours + [("-", owner) for owner in TENANTS]
        return {view: found for view in views if (found := self.look(how, *view)) != nothing}

    def test_the_kernel_lets_only_its_owner_read_a_secret(self):
        self.exercise(SERVICE)
        self.assertEqual(self.leaks("scan", ""), {})
        self.assertIn("/memfd:xpfo", self.look("scan", TENANTS[0], TENANTS[0]))

    def test_without_xpfo_malloc_every_secret_leaks(self):
        self.exercise(WITHOUT_MALLOC)
        self.assertEqual(len(self.leaks("scan", "")), 2 * len(TENANTS))

    def test_the_host_points_only_to_each_tenants_database(self):
        self.exercise(SERVICE, "XPFO_AUDIT=1")
        self.assertEqual(self.probe(b"pointers"), f"{len([*TENANTS, 'bystander'])} 0")

    def test_the_audit_finds_a_secret_only_from_inside_its_owner(self):
        self.exercise(SERVICE, "XPFO_AUDIT=1")
        self.assertEqual(self.leaks("audit", "0"), {})
        self.assertGreater(int(self.look("audit", TENANTS[0], TENANTS[0])), 0)


class Answers(Case):
    def test_all_tenants_wait_for_the_backend_at_once(self):
        """The backend answers nobody until all have asked, which they cannot if a thread waits inside its tenant."""
        everyone = threading.Barrier(len(TENANTS))
        self.start(SERVICE, objection=lambda _: everyone.wait() < 0)
        clients = {tenant: self.connect() for tenant in TENANTS}
        for tenant, client in clients.items():
            client.send(message("xml", tenant, note("xml", title=tenant, text="x")))
        for tenant, client in clients.items():
            self.assertEqual(client.receive(), ("ok", tenant))

    def test_names_and_notes_stay_text(self):
        self.start(SERVICE)
        client = self.connect()
        names = ["7", "007", "7.0", "../7", "%s%n", "');--", "é", "a\0b", "a\0c"]
        for name in names:
            for title in "1", "01", "x'); DROP TABLE notes; --":
                self.assertEqual(client.ask("xml", name, note("xml", title=title, text=ascii(name) + title))[0], "ok")
        for name in names:
            for title in "1", "01", "x'); DROP TABLE notes; --":
                self.assertEqual(client.ask("get", name, title), ("ok", ascii(name) + title))
            self.assert_error(client.ask("get", name, "' OR ''='"), "no such note")

    def test_bad_framing_gets_an_error_and_ends_the_connection(self):
        self.start(SERVICE)
        for sent, error in [
            (b"hello", "a header is"),
            (b"five get alice".ljust(64), "a header is"),
            (b"-1 get alice".ljust(64), "a header is"),
            (b"1 get alice smith".ljust(64), "a header is"),
            (b"9" * 30 + b" get alice".ljust(34), "a header is"),
            (b"0 get".ljust(64), "the header names no tenant"),
            (b"65537 xml alice".ljust(64), "the body is longer than 64 KiB"),
            (b"9 xml alice".ljust(64) + b"<a>", "the body is cut short"),
        ]:
            with self.subTest(sent), connect(self.server) as client:
                client.send(sent)
                client.socket.shutdown(socket.SHUT_WR)
                self.assert_error(client.receive(), error)
                self.assertEqual(client.receive(), ("", ""))

    def test_a_full_tenant_keeps_its_notes_and_harms_no_other(self):
        self.start(SERVICE)
        client = self.connect()
        text = "x" * 65000
        replies = [client.ask("xml", "alice", note("xml", title=str(i), text=text)) for i in range(80)]
        self.assert_error(replies[-1], "database or disk is full")
        self.assertEqual(client.ask("get", "alice", "0"), ("ok", text))
        self.assertEqual(client.ask("xml", "bob", note("xml", title="0", text=text)), ("ok", "0"))

    def test_tenants_and_connections_are_bounded(self):
        self.server = self.enterContext(start(SERVICE))
        clients = [self.connect() for _ in range(256)]
        self.assert_error(self.connect().receive(), "too many connections")
        for i in range(1024):
            self.assert_error(clients[0].ask("none", str(i), ""), "the verb must be")
        self.assert_error(clients[0].ask("get", "newcomer", ""), "too many tenants")
        self.assert_error(clients[1].ask("get", "0", ""), "no such note")

    def test_a_backend_that_is_down_is_named(self):
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            self.server = self.enterContext(start(SERVICE, f"--backend={deaf.getsockname()[1]}"))
            self.assert_error(self.connect().receive(), "cannot reach the backend")

    def test_a_bad_option_gets_the_usage(self):
        for option in "--port=65536", "--port=", "--backend=x", "--help":
            result = subprocess.run([SERVICE, option], capture_output=True, text=True, check=False)
            self.assertEqual((result.returncode, "usage: " in result.stderr), (1, True))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[4:])

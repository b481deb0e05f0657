# SPDX-License-Identifier: MIT
"""Tests xpfo-bench as its users run it: test_command.py PATH/TO/xpfo-bench [TEST]..."""

import html.parser
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import unittest
import urllib.parse
from pathlib import Path
from xml.etree import ElementTree

COMMAND = str(Path(sys.argv.pop(1)).resolve())
GOOD, BAD, SKIP, STOP = 0, 1, 125, 128


def case(subject, ns, experiment="handoff", variant="adjacent", **members):
    return {
        **dict(experiment=experiment, variant=variant, subject=subject, pages=1, huge=False, workers=1),
        **dict(processes=False, busy=True, deadline_us=0, unavailable="", error="", ns=ns),
        **dict(cycles=None, shootdowns=None, revocations=None, bystander=None),
        **dict(observations=1, p50_ns=1, p99_ns=1, max_ns=1, horizon_ns=0),
        **members,
    }


def results(*cases, **members):
    return {"format": 1, "machine": {}, "settings": {}, "cases": cases, **members}


def around(ns, count=12):
    return [ns * (1 + (i % 3 - 1) / 100) for i in range(count)]


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def plots(self):
        images = [link.split(",", 1)[1] for link in self.links if link.startswith("data:")]
        return [ElementTree.fromstring(urllib.parse.unquote(image)) for image in images]


class CommandTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def bench(self, *args, status=GOOD, env=None):
        done = subprocess.run([COMMAND, *args], cwd=self.folder, env=env, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def save(self, name, content):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return name

    def report(self, content, *args):
        return self.bench("report", self.save("in.json", content), *args).stdout

    def measure(self, *args):
        self.bench("--repetitions=1", "--out=out", *args)
        cases = json.loads((self.folder / "out/results.json").read_text())["cases"]
        return {each["name"]: each for each in cases}


class Flags(CommandTest):
    def test_a_bad_argument_is_named(self):
        for argument, cause in {
            "--pages=0": "--pages: '0' is not",
            "--pages=1,": "--pages: '' is not",
            "--threads=-1": "--threads: '-1' is not",
            "--duration=5s": "--duration: '5s' is not",
            "--repetitions=99999999999999999999": "from 1 to 1000",
            "--cpus=3-1": "--cpus: '1' is not",
            "--policies=lazy": "'lazy' is none of batched, strict",
            "--disable=tlb": "'tlb' is none of userfaultfd",
            "--filter=(": "--filter: ",
            "--filter=^nothing": "no case is selected",
            "--out=": "the name is empty",
            "--fast": "unrecognized option",
            "compare": "compare A.json B.json",
        }.items():
            with self.subTest(argument):
                self.assertIn(cause, self.bench(argument, status=STOP).stderr)

    def test_flags_that_do_not_go_together(self):
        self.assertIn("--pages is for measuring", self.bench("report", "a.json", "--pages=1", status=STOP).stderr)
        self.assertIn("at most 262144", self.bench("--pages=16384", "--threads=1024", status=STOP).stderr)

    def test_a_bad_folder_is_refused_before_measuring(self):
        done = self.bench("--out", self.save("file", b"kept"), status=STOP)
        self.assertRegex(done.stderr, r"^xpfo-bench: cannot write to file: .*\n$")
        self.assertEqual((self.folder / "file").read_text(), "kept")

    def test_flags_shape_the_sweep(self):
        flags = ["--pages=7,7", "--threads=3", "--policies=deferred", "--deadlines-us=250,10000"]
        names = self.bench("--list", *flags).stdout.split()
        self.assertEqual(len(names), len(set(names)))
        self.assertIn("primitive/mprotect/close/7pages,3processes", names)
        self.assertIn("exposure/idle/deferred@250us/1page,1thread+busy", names)
        self.assertFalse([name for name in names if "strict" in name])

    def test_every_policy_of_the_library_is_measured(self):
        policies = re.search("is none of (.*)", self.bench("--policies=?", status=STOP).stderr)[1].split(", ")
        names = self.bench("--list", "--filter=^exposure/idle/[^@]*$").stdout.split()
        self.assertEqual([name.split("/")[2] for name in names], policies)


class Files(CommandTest):
    def test_a_bad_file_is_named_with_its_fault(self):
        good = json.dumps(results(case("strict", [1])))
        for content, cause in [
            (b"", "not JSON"),
            (good[:-9].encode(), "not JSON"),
            (good.encode("utf-16"), "not JSON in UTF-8"),
            (b"[" * 100000, "stackLimit"),
            ([], "no format version"),
            (results(format=2), "format version 2"),
            (results(cases=7), "cases must be an array"),
            (results(7), "cases[0] must be an object"),
            (results(case("strict", ["fast"])), "cases[0].ns must be a number"),
            (results(case("strict", [0])), "cases[0].ns must be at least"),
            (results(case("strict", [1], workers=-1)), "cases[0].workers must be a whole number"),
            (results(case("strict", [1]), case("strict", [2])), "cases[1] must be different"),
        ]:
            with self.subTest(cause):
                done = self.bench("report", self.save("bad.json", content), status=STOP)
                self.assertIn("bad.json: ", done.stderr)
                self.assertIn(cause, done.stderr)
        self.assertIn("No such file", self.bench("report", "absent.json", status=STOP).stderr)
        self.assertIn("Is a directory", self.bench("report", ".", status=STOP).stderr)

    def test_a_file_saved_on_windows_reads_the_same(self):
        content = results(case("strict", around(5000)))
        saved = json.dumps({**content, "comment": "mine"}, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
        self.assertEqual(self.report(saved), self.report(content))


class Report(CommandTest):
    def test_a_ratio_pairs_rounds_so_that_drift_cancels(self):
        drift = [1, 3, 2, 9, 5, 4, 7, 8]
        strict = case("strict", [4000 * each for each in drift], shootdowns=[1] * 8)
        deferred = case("deferred", [1000 * each for each in drift], shootdowns=[0, 0, 0, 0.04] * 2)
        table = self.report(results(strict, deferred), "--ratios")
        self.assertRegex(table, r"faster than strict +4.50 µs +18.0 µs +4.00x +4.00x to 4.00x")
        self.assertRegex(table, r"fewer shootdowns than strict +0.010 +1.00 +100x +[0-9.]+x to ∞")

    def test_the_interval_of_a_ratio_is_the_sign_tests(self):
        table = self.report(results(case("strict", list(range(1, 21))), case("deferred", [1] * 20)), "--ratios")
        self.assertRegex(table, r"10.5x +6.00x to 15.0x")

    def test_a_missing_counter_is_not_zero(self):
        table = self.report(results(case("strict", [2000]), case("batched", [2000], cycles=[5], shootdowns=[0])))
        self.assertRegex(table, r"strict .* ns +unavailable +unavailable")
        self.assertRegex(table, r"batched .* ns +5.00 +0 ")

    def test_text_stays_text(self):
        text = "<script>'\"`touch a`&amp;#%41{{title}}\x1b[2J\n!touch b\n\\"
        content = results(case(text, [1]), case("x", None, error=text), machine={"CPU": text, text: text})
        self.assertNotIn("\x1b", self.report(content, "--out=out"))
        page = Page(self.folder / "out/report.html")
        self.assertNotIn("script", page.tags)
        self.assertIn(text.replace("\x1b", " "), page.text)
        self.assertIn("`touch a`", "".join(page.plots()[0].itertext()))
        self.assertEqual(sorted(each.name for each in self.folder.iterdir()), ["in.json", "out"])

    def test_results_survive_without_gnuplot(self):
        only = "--filter=^handoff/ring/strict"
        done = self.bench(only, "--repetitions=1", "--out=out", status=STOP, env={"PATH": str(self.folder)})
        self.assertIn("gnuplot-nox", done.stderr)
        self.bench("report", "out/results.json", "--out=out")
        self.assertTrue(Page(self.folder / "out/report.html").plots())


class Compare(CommandTest):
    def compare(self, a, b, *args, status):
        files = [self.save(name, results(*cases)) for name, cases in (("a.json", a), ("b.json", b))]
        return self.bench("compare", *files, *args, status=status).stdout

    def test_verdicts(self):
        before = [case("strict", around(1000))]
        for after, status, summary in [
            (case("strict", around(1100)), GOOD, "1 no slower"),
            (case("strict", around(500)), GOOD, "1 faster"),
            (case("strict", around(2000)), BAD, "1 slower"),
            (case("strict", None, error="it broke"), BAD, "1 failed"),
            (case("strict", [300, 9000, 700]), SKIP, "1 unsure"),
            (case("strict", [9000]), SKIP, "1 unsure"),
            (case("strict", None, unavailable="no keys"), SKIP, "1 of A's cases not compared"),
            (case("batched", around(1000)), SKIP, "1 of A's cases not compared"),
        ]:
            with self.subTest(after["ns"]):
                self.assertIn(summary, self.compare(before, [after], status=status))

    def test_threshold_and_filter(self):
        before = [case("strict", around(1000)), case("batched", around(1000))]
        after = [case("strict", around(1100)), case("batched", around(1000))]
        self.compare(before, after, "--threshold=5", status=BAD)
        self.compare(before, after, "--threshold=5", "--filter=batched", status=GOOD)

    def test_the_interval_is_welchs(self):
        # The logarithms differ by 1 with a standard error of 0.8165, and t(0.975, 4) is 2.776.
        a, b = ([case("strict", [2.718281828 ** (first + i) for i in range(3)])] for first in (5, 6))
        self.assertRegex(self.compare(a, b, status=SKIP), r"2.72x +0.28x to 26.2x")

    def test_noise_is_never_a_regression_but_one_slow_case_is(self):
        for seed in range(5):
            noise = random.Random(seed).lognormvariate
            a, b = ([case(f"p{i}", [1000 * noise(0, 0.1) for _ in range(20)]) for i in range(100)] for _ in "ab")
            self.assertIn("\n0 slower", self.compare(a, b, "--threshold=20", status=GOOD))
            b[seed]["ns"] = [1.6 * ns for ns in b[seed]["ns"]]
            self.assertIn("\n1 slower", self.compare(a, b, "--threshold=20", status=BAD))

    def test_one_case_in_many_needs_stronger_evidence(self):
        before, after = [case("strict", [900, 1000, 1100])], [case("strict", [1600, 1800, 2000])]
        steady = [case(f"p{i}", around(1000)) for i in range(100)]
        self.compare(before, after, status=BAD)
        self.assertIn("1 unsure", self.compare(before + steady, after + steady, status=GOOD))

    def test_a_bad_baseline_stops_a_bisection_and_a_bad_candidate_is_skipped(self):
        good = self.save("good.json", results(case("strict", around(1000))))
        self.bench("compare", "absent.json", good, status=STOP)
        self.bench("compare", good, "absent.json", status=SKIP)


class Measuring(CommandTest):
    def test_every_experiment_runs_and_is_reported(self):
        cpus = ",".join(str(cpu) for cpu in sorted(os.sched_getaffinity(0))[:2])
        cases = self.measure("--pages=1", "--deadline-us=1000", "--deadlines-us=1000", f"--cpus={cpus}")
        for name, each in cases.items():
            self.assertTrue(each["ns"] or each["unavailable"], name)
        self.assertTrue(cases["primitive/mprotect/close/1page,1thread"]["ns"])
        page = Page(self.folder / "out/report.html")
        self.assertTrue(page.plots())
        self.assertEqual([link for link in page.links if not link.startswith(("#", "data:"))], [])
        for fact in ("CPU", "kernel", "mitigations", "virtualisation", "INVLPGB", "shootdown counter", "26.4x"):
            self.assertIn(fact, page.text)

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "the probe needs a CPU of its own")
    def test_the_probe_sees_exposure_only_where_there_is_some(self):
        cases = self.measure("--filter=^exposure/", "--policies=strict,unsafe_none")
        for giver in ("busy", "idle"):
            self.assertEqual(cases[f"exposure/{giver}/strict/1page,1thread+busy"]["max_ns"], 0)
            control = cases[f"exposure/{giver}/unsafe_none/1page,1thread+busy"]
            self.assertEqual(control["p50_ns"], control["horizon_ns"])

    def test_only_the_timed_operations_are_counted(self):
        cases = self.measure("--filter=^handoff/parallel/", "--policies=strict,unsafe_none", "--threads=2", "--pages=1")
        for crew in ("2threads", "2processes"):
            self.assertEqual(cases[f"handoff/parallel/strict/1page,{crew}"]["revocations"], [1])
            self.assertEqual(cases[f"handoff/parallel/unsafe_none/1page,{crew}"]["revocations"], [0])

    def test_one_cpu_has_no_room_for_a_busy_thread(self):
        cases = self.measure("--filter=^protect/loop/mprotect", f"--cpus={min(os.sched_getaffinity(0))}")
        self.assertTrue(cases["protect/loop/mprotect/1page,1thread"]["ns"])
        self.assertIn("no CPU is left", cases["protect/loop/mprotect/1page,1thread+busy"]["unavailable"])


if __name__ == "__main__":
    unittest.main()

# SPDX-License-Identifier: MIT
"""Checks that each mutant's tests pass on the real library and fail on the mutant.

usage: run.py BUILD SCRATCH PATTERN PROGRAM...
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from build import Builder
from table import Check, TableError, read_table

HERE = Path(__file__).resolve().parent
LIB = HERE.parent.parent / "lib"

# A test that waits for a missing timer sleeps for 20 seconds before it fails, so many run at once.
RUNS_AT_ONCE = 12


def program_for(check: Check, programs: list[Path]) -> Path:
    """The first one that has such a test."""
    for program in programs:
        if b"\n  " in subprocess.check_output([program, "--gtest_list_tests", f"--gtest_filter={check.pattern}"]):
            return program
    raise TableError(f"no test is called {check.pattern}")


def run_tests(program: Path, check: Check, library: Path) -> tuple[bool, str]:
    """Returns whether they passed with the library in that folder, and their output."""
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("XPFO_", "GTEST_"))}
    done = subprocess.run(
        [program, f"--gtest_filter={check.pattern}", "--gtest_fail_fast"],
        env=settings | {"XPFO_TEST_POLICY": check.policy, "LD_LIBRARY_PATH": str(library)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    return done.returncode == 0, done.stdout


def judge(real: tuple[bool, str], mutated: tuple[bool, str]) -> tuple[str, str]:
    """Returns ok, skipped or FAILED, and the reason."""
    (real_passed, real_output), (passed, output) = real, mutated
    if not real_passed:
        return "FAILED", f"fails on the real library\n{real_output}"
    if "[       OK ]" not in real_output:
        # Only the machine may be the reason. A row that names the wrong policy would skip everywhere.
        wrong_policy = re.search("another policy|this policy", real_output)
        return "FAILED" if wrong_policy else "skipped", f"does not run here\n{real_output}"
    if passed:
        return "FAILED", "passes without the safeguard"
    if "[ RUN      ]" not in output or "thrown in SetUp()" in output:
        return "FAILED", f"cannot start, so the mutant breaks more than its safeguard\n{output}"
    return "ok", "fails"


def main(build: Path, scratch: Path, pattern: str, names: list[str]) -> bool:
    mutants = [mutant for mutant in read_table(HERE / "table.txt", LIB) if re.search(pattern, mutant.name)]
    if not mutants:
        raise TableError(f"no mutant's name matches {pattern}")
    programs = [build / name for name in names]
    homes = {check: program_for(check, programs) for mutant in mutants for check in mutant.checks}
    shutil.rmtree(scratch, ignore_errors=True)
    builder = Builder(build, LIB)
    verdicts = []
    with ThreadPoolExecutor(RUNS_AT_ONCE) as runner:
        real, runs = {}, []
        for mutant in mutants:
            folder = scratch / re.sub(r"\W+", "-", mutant.name)
            builder.make(mutant.file, mutant.text, folder)
            for check in mutant.checks:
                if check not in real:
                    real[check] = runner.submit(run_tests, homes[check], check, build / "lib")
                runs.append((mutant, check, runner.submit(run_tests, homes[check], check, folder)))
        for mutant, check, run in runs:
            verdict, reason = judge(real[check].result(), run.result())
            print(f"{verdict}: {mutant.name}: {check} {reason}", flush=True)
            verdicts.append(verdict)
    print(f"{len(mutants)} mutants, {verdicts.count('FAILED')} of {len(verdicts)} checks failed")
    return "FAILED" not in verdicts


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    try:
        sys.exit(not main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3], sys.argv[4:]))
    except (TableError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))

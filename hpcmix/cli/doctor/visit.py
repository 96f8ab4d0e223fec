"""Running each check in a process of its own, since broken drivers crash or hang."""

import json
import subprocess
from collections.abc import Iterator

from hpcmix.cli.doctor import checks
from hpcmix.cli.doctor.checks import CHECKS, Finding
from hpcmix.cli.submit import python_module

_SECONDS = 120


def _finding(name: str) -> Finding:
    command, advice = [*python_module(checks.__name__), name], CHECKS[name].advice
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return Finding("FAILED", f"the check did not end in {_SECONDS} s", advice)
    if lines := [line for line in done.stdout.splitlines() if line.startswith('["')]:
        return Finding(*json.loads(lines[-1]))
    last = done.stderr.strip().rpartition("\n")[2]
    return Finding("FAILED", f"the check crashed with status {done.returncode}: {last}", advice)


def findings() -> Iterator[tuple[str, Finding]]:
    found: dict[str, Finding] = {}
    for name, check in CHECKS.items():
        passed_over = check.needs_gpu and found["GPU"].verdict != "ok"
        found[name] = Finding("absent", "it needs a GPU") if passed_over else _finding(name)
        yield name, found[name]

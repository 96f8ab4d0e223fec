"""The batch script that runs a job under Slurm. Users' text stays text in it."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcmix.cluster.slurm import REQUEUES
from hpcmix.core.errors import InputError

OPENING = "#!/bin/bash\n# Written by hpcmix submit."

_SHORT = {
    "-a": "--array",
    "-A": "--account",
    "-C": "--constraint",
    "-c": "--cpus-per-task",
    "-d": "--dependency",
    "-G": "--gpus",
    "-J": "--job-name",
    "-n": "--ntasks",
    "-N": "--nodes",
    "-o": "--output",
    "-p": "--partition",
    "-q": "--qos",
    "-t": "--time",
}
_TASKS = {"--ntasks", "--ntasks-per-node", "--tasks-per-node", "--ntasks-per-gpu"}
_REFUSED = "--wrap", "--array"  # sbatch takes their abbreviations too
_USUAL_NOTICE, _NOTICE = 300, (5, 600)  # seconds; a tenth of the time limit, within these

Option = tuple[str, str | None]


def read_options(words: Sequence[str]) -> list[Option]:
    """sbatch's options, in any of the ways that it takes them."""
    options: list[Option] = []
    for word in words:
        if long := re.fullmatch(r"(--[a-z][a-z0-9_-]*)(?:=(.*))?", word, re.S):
            options.append((long[1], long[2]))
        elif short := re.fullmatch(r"(-[A-Za-z])(.+)?", word, re.S):
            options.append((_SHORT.get(short[1], short[1]), short[2]))
        elif options and options[-1][1] is None:
            options[-1] = options[-1][0], word
        else:
            raise InputError(f"{word!r} is neither an option of sbatch nor the value of one")
    return options


def _notice(limit: str | None) -> int:
    """The seconds before the time limit at which Slurm is to warn."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit or "")):
        return _USUAL_NOTICE
    parts = list(map(int, found[2].split(":")))
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(found[1] or 0) + sum(map(int.__mul__, parts, units))
    return min(max(seconds // 10, _NOTICE[0]), _NOTICE[1]) if seconds else _USUAL_NOTICE


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise InputError(f"{text!r} has a line break or control character: a script cannot hold it")
    return text


def _directive(name: str, value: str | None) -> str:
    """sbatch has quoting of its own, in which a backslash escapes anywhere."""
    if value is None:
        return f"#SBATCH {name}"
    if not re.fullmatch(r"[\w%+,./:=@-]+", value, re.A):
        value = '"' + re.sub(r'(["\\])', r"\\\1", _one_line(value)) + '"'
    # A short option's value is joined to it, since some of them are optional.
    return f"#SBATCH {name}{'=' * name.startswith('--')}{value}"


def _quoted(words: Sequence[str]) -> str:
    return shlex.join(map(_one_line, words))


@dataclass(frozen=True)
class Batch:
    name: str
    command: Sequence[Sequence[str]]
    """Its words, by lines."""
    folder: Path
    """Where it runs."""
    out: Path
    options: Sequence[Option]
    """The user's own, which replace the defaults."""
    rank_per_gpu: bool
    workers: int
    requeues: int
    mpi: str | None
    """What srun must speak to the MPI library, unless the site's default will do."""

    def _gpus_per_node(self) -> int:
        given = dict(self.options)
        listed = re.findall(r"(?:^|,)gpu\b([^,]*)", given.get("--gres") or "")
        kinds = listed or (given.get("--gpus-per-node") or "").split(",")
        counts = [kind.rpartition(":")[2] for kind in kinds]
        return sum(int(count) if count.isdecimal() else bool(listed) for count in counts)

    def _log(self) -> str:
        if "\\" in str(self.out):
            raise InputError(f"Slurm cannot write a log in {self.out}, which has a backslash")
        return str(self.out).replace("%", "%%") + "/slurm-%j.out"

    def _directives(self) -> list[Option]:
        given, gpus = dict(self.options), self._gpus_per_node()
        if any(len(name) > 3 and word.startswith(name) for name in given for word in _REFUSED):
            raise InputError("--wrap and --array cannot be used: submit each job to its own --out")
        if self.rank_per_gpu and not gpus:
            raise InputError("--rank-per-gpu needs --gpus-per-node")
        defaults: dict[str, object] = {"--job-name": self.name}
        if not given.keys() & _TASKS:
            defaults["--ntasks-per-node"] = gpus if self.rank_per_gpu else 1
            if (gpus or self.workers) and "--cpus-per-gpu" not in given:
                defaults["--cpus-per-task"] = self.workers or 1 + (self.rank_per_gpu or gpus)
        if "--output" not in given:
            defaults["--output"] = self._log()
        defaults |= {"--open-mode": "append", "--signal": f"USR1@{_notice(given.get('--time'))}"}
        kept: list[Option] = [(key, str(one)) for key, one in defaults.items() if key not in given]
        if not given.keys() & {"--requeue", "--no-requeue"}:
            kept.append(("--requeue", None))
        return [*self.options, *kept]

    def script(self) -> str:
        protocol = [f"export SLURM_MPI_TYPE=${{SLURM_MPI_TYPE:-{self.mpi}}}"] * bool(self.mpi)
        # --kill-on-bad-exit sends SIGTERM, on which the other ranks would wait for the dead one.
        srun = (
            "exec srun --export=ALL --kill-on-bad-exit=0 --wait=10"
            ' ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"}'
        )
        lines = [
            f"{OPENING} Give it to sbatch again to resume.",
            *(_directive(*option) for option in self._directives()),
            "",
            "# On the warning, or on preemption, the ranks save a checkpoint and requeue the job.",
            f"export {REQUEUES}={self.requeues}",
            *protocol,
            f"cd {_quoted([str(self.folder)])} || exit",
            "# If a rank dies, the rest are killed 10 s later.",
            " \\\n    ".join([srun, *map(_quoted, self.command)]),
        ]
        return "\n".join(lines) + "\n"

"""SIGKILLs at random moments, of ranks and of workers. Every job must end with a right result."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from tests.cluster.trials import KINDS, TOLERANCE, Trial
from tests.support import environment, mpiexec, until

LONGEST_HANG = 30
PAUSES = {"Density": 0.08, "Eigs": 0.3, "Hotspot": 0.005}
LAYOUTS = {"cpu": [(1, 0), (2, 0), (2, 0), (3, 0), (1, 2), (2, 1)], "gpu": [(1, 0), (2, 0), (3, 0)]}


def srun(ranks):
    return f"srun --mpi=pmi2 --kill-on-bad-exit=0 --wait=10 -N{min(ranks, 2)} -n{ranks}".split()


class Campaign:
    def __init__(self, count, seed, device, launcher):
        self.launcher = launcher
        self.count, self.device, self.random = count, device, np.random.default_rng(seed)
        self.kills, self.errors, self.waits = Counter(), [], [0.0]

    def _kill(self, trial):
        """Returns whether a process was there to kill."""
        victims = {"rank": trial.ranks(), "worker": trial.workers()}
        kind = "worker" if victims["worker"] and self.random.random() < 0.7 else "rank"
        with suppress(psutil.NoSuchProcess, ValueError):
            victims[kind][self.random.integers(len(victims[kind]))].kill()
            self.kills[kind] += 1
            return True
        return False

    def _harass(self, trial, process, log):
        def rounds():
            return log.read_text().count("step ")

        def ends_or_goes_on(seen, seconds):
            until(lambda: process.poll() is not None or rounds() > seen, seconds)

        if self.random.random() < 0.2:  # while it starts, loads or resumes
            time.sleep(self.random.uniform(0, 3))
        else:
            ends_or_goes_on(0, 90)
            time.sleep(self.random.uniform(0, 1))
        for _ in range(2):  # a third loss in a row would rightly end the run
            if self.kills.total() >= self.count or not self._kill(trial):
                return
            start = time.monotonic()
            time.sleep(0.5)
            ends_or_goes_on(rounds(), LONGEST_HANG)
            self.waits.append(time.monotonic() - start)
            time.sleep(self.random.uniform(0, 1) * (process.poll() is None))

    def _run(self, trial):
        ranks, workers = self.random.choice(LAYOUTS[self.device])
        interval = self.random.choice([0, 0.01, 0.3])
        command = [*self.launcher(ranks), sys.executable, "-m", "hpcmix", "run", trial.job]
        command += ["--out", trial.out, f"--workers={workers}"]
        command += ["--set", f"checkpoint_seconds={interval}"]
        log, before = trial.job.with_name("log"), self.kills.total()
        with log.open("w") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = subprocess.Popen(command, env=environment(trial.mark), **options)
        try:
            self._harass(trial, process, log)
            process.wait(60)
            until(lambda: not trial.processes(), 5)
            assert trial.finished or self.kills.total() > before, "it failed with no kill"
            assert "damaged" not in log.read_text()
        except BaseException:
            print(*command, log.read_text(), sep="\n")
            for left in trial.processes():
                left.kill()
            raise

    def play(self, folder):
        while self.kills.total() < self.count:
            kind = list(KINDS)[(number := len(self.errors)) % len(KINDS)]
            (place := Path(folder, str(number))).mkdir()
            trial = Trial.made(place, kind, f'device = "{self.device}"', PAUSES[kind], number)
            while not trial.finished:
                self._run(trial)
            self.errors.append(trial.error())
            assert self.errors[-1] <= TOLERANCE
        return (
            f"{self.kills['rank']} ranks and {self.kills['worker']} workers were killed in "
            f"{len(self.errors)} jobs. The worst error was {max(self.errors) / TOLERANCE:.2g} of "
            f"the tolerance, and the longest wait for an end or a new step {max(self.waits):.1f} s."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=LAYOUTS, default="cpu")
    parser.add_argument("--srun", dest="launcher", action="store_const", const=srun)
    parser.set_defaults(launcher=mpiexec)
    with tempfile.TemporaryDirectory() as folder:
        print(Campaign(**vars(parser.parse_args())).play(folder))

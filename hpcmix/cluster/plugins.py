"""Finding a job's class from its name: built in, an entry point, in a module or in a file."""

import hashlib
import importlib.util
import os
import pkgutil
import sys
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from hpcmix.cluster.job import Job
from hpcmix.core.errors import InputError

BUILT_IN = {
    "density": "hpcmix.solvers.density:Density",
    "eigs": "hpcmix.solvers.eigs:Eigs",
    "hotspot": "hpcmix.solvers.hotspot:Hotspot",
    "nbody": "hpcmix.solvers.nbody:Nbody",
}
_GROUP = "hpcmix.jobs"
_FROM_FILE = "hpcmix_job_"  # so that a file called random.py replaces no module


def named_jobs() -> dict[str, str]:
    """The built-in jobs, and those that installed packages offer."""
    offered = {point.name: point.value for point in entry_points(group=_GROUP)}
    return BUILT_IN | {name: offered[name] for name in sorted(offered.keys() - BUILT_IN.keys())}


def import_file(path: Path) -> ModuleType:
    """Once in a process for each content. As for a script, its neighbours can be imported."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    digest = hashlib.sha256(os.fsencode(path) + source).hexdigest()
    if (name := _FROM_FILE + digest[:16]) not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None  # since the name ends in .py
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Not by its loader, whose cache misses an edit that is made within a second.
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def file_of(kind: type[Job]) -> Path | None:
    """If `import_file` made this class."""
    module = kind.__module__
    return Path(str(sys.modules[module].__file__)) if module.startswith(_FROM_FILE) else None


def job_class(name: str, folder: Path) -> type[Job]:
    """A file's path is relative to `folder`."""
    target = name if ":" in name else BUILT_IN.get(name) or named_jobs().get(name)
    if not target:
        raise InputError(
            f'job = {name!r} is not one of {list(named_jobs())}, nor "module:Class" or '
            '"file.py:Class"'
        )
    place, _, attribute = target.rpartition(":")
    try:
        if place.endswith(".py"):
            module = import_file((folder / os.path.expanduser(place)).resolve())
            if not (found := getattr(module, attribute, None)):
                raise AttributeError(f"{place} defines no {attribute}")
        else:
            found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        advice = "" if place.endswith(".py") else ": is it on PYTHONPATH?"
        raise InputError(f"job = {name!r} cannot be imported ({error}){advice}") from error
    if not (isinstance(found, type) and issubclass(found, Job)):
        raise InputError(f"job = {name!r} is not a subclass of hpcmix.Job")
    return found


def job_name(kind: type[Job]) -> str:
    """The same however the class was named, and wherever its file lies."""
    file = file_of(kind)
    path = f"{file.name if file else kind.__module__}:{kind.__qualname__}"
    return next((name for name, target in BUILT_IN.items() if target == path), path)

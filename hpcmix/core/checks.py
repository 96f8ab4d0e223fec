"""Checks of single arguments, with errors that name the value."""

from numbers import Real

from hpcmix.core.errors import InputError


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} = {value!r}, but it must be one of {choices}")


def check_tolerance(name: str, value: object) -> None:
    if not (isinstance(value, float | Real) and 0 < float(value) < 1):
        raise InputError(f"{name} = {value!r}, but it must be a number between 0 and 1")

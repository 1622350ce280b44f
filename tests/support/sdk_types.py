"""Checks a request body against an official SDK's request types. Unknown fields are errors."""

import collections.abc
import types
import typing
from functools import cache

import typing_extensions

_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired)
_SCALARS = {str: str, bool: bool, int: int, float: (int, float), type(None): type(None)}


def require_type(value, kind):
    problem = _problem(value, kind, "body")
    assert problem is None, problem


@cache
def _fields(kind):
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    return hints, [name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required]


def _problem(value, kind, path):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in _WRAPPERS:
        return _problem(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        problems = []
        for option in arguments:
            if (problem := _problem(value, option, path)) is None:
                return None
            problems.append(problem)
        return max(problems, key=lambda problem: (".type " not in problem, len(problem.split()[0])))
    if origin is typing.Literal:
        return None if value in arguments else f"{path} is {value!r}, not one of {arguments}"
    if typing_extensions.is_typeddict(kind):
        return _object_problem(value, kind, path)
    if origin in (dict, collections.abc.Mapping):
        if not isinstance(value, dict):
            return f"{path} is not an object"
        return _first(_problem(item, arguments[1], f"{path}.{key}") for key, item in value.items())
    if origin is not None:
        if not isinstance(value, list):
            return f"{path} is not a list"
        return _first(_problem(item, arguments[0], f"{path}[{index}]") for index, item in enumerate(value))
    if kind in (object, typing.Any) or isinstance(value, _SCALARS.get(kind, ())):
        return None
    return f"{path} is not {kind}"


def _object_problem(value, kind, path):
    if not isinstance(value, dict):
        return f"{path} is not an object"
    hints, required = _fields(kind)
    known = sorted(value.keys() & hints.keys(), key=lambda name: name != "type")
    return (
        _first(_problem(value[name], hints[name], f"{path}.{name}") for name in known)
        or _first(f"{path}.{name} is missing" for name in required if name not in value)
        or _first(f"{path}.{name} is unknown" for name in value if name not in hints)
    )


def _first(problems):
    return next(filter(None, problems), None)

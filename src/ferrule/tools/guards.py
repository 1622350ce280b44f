"""The caller's own checks of a call's arguments."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from ferrule.errors import FerruleError
from ferrule.tools.results import as_data
from ferrule.tools.schemas import Schema
from ferrule.tools.settings import require_known
from ferrule.tools.shapes import InvalidError, shape_of_schema

Guard: TypeAlias = Callable[[dict[str, Any]], Any]  # True allows the call. Text says why not.

_KEYWORDS = [
    "type",
    "enum",
    "const",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "items",
    "prefixItems",
    "contains",
    "minItems",
    "maxItems",
    "uniqueItems",
    "properties",
    "patternProperties",
    "additionalProperties",
    "propertyNames",
    "required",
    "minProperties",
    "maxProperties",
    "not",
    "anyOf",
    "oneOf",
    "allOf",
    "if",
    "then",
    "else",
    "description",
]


def with_arguments(function: Callable[..., Any], parameters: Schema, arguments: dict[str, Any]) -> Any:
    """Call a function that takes some of the arguments by name, or one dict of them all."""
    wanted = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
        return function(**arguments)
    if len(wanted) == 1 and not wanted.keys() <= arguments.keys() | parameters.get("properties", {}).keys():
        return function(arguments)
    return function(**{name: arguments[name] for name in wanted if name in arguments})


def compile_guard(guard: Callable[..., Any] | Mapping[str, Schema], owner: str, parameters: Schema) -> Guard:
    if callable(guard):
        return partial(with_arguments, guard, parameters)
    for name, schema in guard.items():
        if not isinstance(schema, Mapping):
            raise FerruleError(f"The guard of {owner} must give {name} a JSON Schema, such as {{maximum = 100}}.")
        require_known(schema, _KEYWORDS, f"the guard of {owner}")
    try:
        shape = shape_of_schema({"properties": as_data(dict(guard))})
    except ValueError as error:
        raise FerruleError(f"The guard of {owner} is not valid JSON Schema: {str(error).splitlines()[0]}.") from error

    def check(arguments: dict[str, Any]) -> bool | str:
        try:
            shape.load(as_data({name: arguments[name] for name in guard if name in arguments}))
        except InvalidError as error:
            return f"the policy does not allow these arguments: {error.args[0]}"
        return True

    return check

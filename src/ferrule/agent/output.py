"""An answer as a typed value."""

from typing import Any

from ferrule.errors import FerruleError
from ferrule.limits import Limits
from ferrule.tools.arguments.parsing import UnreadableError, backslash_problem, read_arguments
from ferrule.tools.schema.json_schema import outline
from ferrule.tools.schema.shapes import InvalidError, shape_of_type
from ferrule.tools.schema.signatures import Signature
from ferrule.tools.schema.typed_dicts import typed_dict
from ferrule.tools.tool import Tool


class Output:
    """An answer is read, repaired and checked just as a call's arguments are."""

    def __init__(self, kind: Any) -> None:
        try:
            shape = shape_of_type(kind, {})
            self._wrapped = not shape.schema.get("properties")  # Providers want an object at the top.
            if self._wrapped:
                shape = shape_of_type(typed_dict("Answer", {"value": kind}), {})
        except Exception as error:
            raise FerruleError(f"output= needs a type that JSON can express, not {kind!r}.") from error
        self.schema = shape.schema
        self._checker: Tool[..., Any] = Tool(name="answer", function=None, signature=Signature(shape))

    def read(self, text: str, limits: Limits) -> Any:
        """Raises InvalidError, with a message for the model."""
        try:
            fields = read_arguments(text, limits)[0]
            fit, value = self._checker.check(fields, limits)
            problems = backslash_problem(fields, text, limits) or " ".join(fit.problems[:8]).replace(
                "argument", "field"
            )
        except UnreadableError:
            problems = "it is not one JSON object."
        if problems:
            wanted = outline(self.schema, self.schema)
            raise InvalidError(f"That answer cannot be used: {problems} Give your final answer again, as {wanted}.")
        return value["value"] if self._wrapped else value

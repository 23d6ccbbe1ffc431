"""A model's JSON Schema, in which each field is described by the docstring below it.

pydantic can do this too, but reads the source at every import, which is a fifth of a command's time.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from saga_operator.api.base import Model
from saga_operator.api.values import Object


def described(model: type[Model]) -> Object:
    return model.model_json_schema(schema_generator=_Describing)


class _Describing(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> Object:
        made, model = super().model_schema(schema), schema["cls"]
        for name, field in model.model_fields.items():
            owner = next(one for one in model.__mro__ if name in inspect.get_annotations(one))
            if text := _docstrings(owner.__module__).get((owner.__name__, name)):
                made["properties"][field.alias or name]["description"] = text
        return made


@cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    """By class and field."""
    found = {}
    for owner in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(owner, ast.ClassDef):
            for pair in pairwise(owner.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[owner.name, name] = inspect.cleandoc(text)
    return found

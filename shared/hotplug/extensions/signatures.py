"""A function's signature as a tool's schema: what the model may pass, and how that becomes keyword arguments."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError
from typing_inspection.typing_objects import is_unpack

from hotplug.extensions.annotations import Annotations
from hotplug.extensions.context import AgentContext, Context
from hotplug.types.base import Json, encode
from hotplug.types.errors import InvalidArguments
from hotplug.types.parsing import summary

_FIELD_PREFIX = "argument_"
"""Goes before each field's name, since a parameter may have one that pydantic keeps for itself, such as `schema`."""
_LEFT_OUT = object()
"""The value of an optional key of `**kwargs` that was not given."""


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, at a cost in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """What a function takes and gives. Building one raises if a parameter has no JSON Schema."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.context_parameters: list[str] = []
        """Those that get the `Context`. The model does not see them."""
        self._fixed = function.keywords if isinstance(function, partial) else {}
        """Set by the entry's `options`, and so out of the model's reach."""
        self._fields: dict[str, Any] = {}
        self._takes_any_key = False

        signature = inspect.signature(function)
        annotations = Annotations(function)
        for parameter in signature.parameters.values():
            if parameter.name not in self._fixed:
                self._add_parameter(parameter, annotations.evaluate_with_imports(parameter.annotation))
        config = ConfigDict(extra="allow" if self._takes_any_key else "forbid")
        self._model: type[BaseModel] = create_model("Arguments", __config__=config, **self._fields)

        self.parameters = self._model.model_json_schema(schema_generator=_Untitled)
        """The JSON Schema of the arguments."""
        del self.parameters["title"]
        self.returns = _return_schema(signature, annotations)
        """The JSON Schema of the result, where it has one."""

    def _add_parameter(self, parameter: inspect.Parameter, hint: Any) -> None:
        if _is_context(hint):
            self.context_parameters.append(parameter.name)
        elif parameter.kind is parameter.VAR_KEYWORD:
            self._add_keywords(hint)
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{parameter.name} cannot be passed by name; remove the / from the signature")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            raise TypeError(f"{parameter.name} cannot be passed by name; a decorator must use functools.wraps")
        else:
            self._add_field(parameter.name, hint, ... if parameter.default is parameter.empty else parameter.default)

    def _add_keywords(self, hint: Any) -> None:
        """`**kwargs: Unpack[SomeTypedDict]` lists its keys. Any other annotation is that of each value."""
        if not is_unpack(get_origin(hint)):
            self._takes_any_key = True
            if hint is not Any:
                self._fields["__pydantic_extra__"] = dict[str, hint]
            return
        (typed_dict,) = get_args(hint)
        for name, key_hint in get_type_hints(typed_dict, include_extras=True).items():
            required = name in typed_dict.__required_keys__
            if get_origin(key_hint) in (Required, NotRequired):  # In text annotations, `__required_keys__` misses it.
                required = get_origin(key_hint) is Required
                (key_hint,) = get_args(key_hint)
            if _is_context(key_hint):
                self.context_parameters.append(name)
            elif name not in self._fixed:
                self._add_field(name, key_hint, ... if required else Field(default_factory=lambda: _LEFT_OUT))

    def _add_field(self, name: str, hint: Any, default: Any) -> None:
        self._fields[_FIELD_PREFIX + name] = (Annotated[hint, Field(alias=name, **_description_in(hint))], default)

    def bind(self, arguments: Json) -> dict[str, Any]:
        """The keyword arguments, as their annotated types. Raises `InvalidArguments` unless they fit."""
        try:
            parsed = self._validate(arguments)
        except ValidationError as error:
            raise InvalidArguments(f"Invalid arguments. {summary(self._model, error)}") from None
        keywords = {name: value for name, value in (parsed.model_extra or {}).items() if name not in self._fixed}
        for field, value in parsed.__dict__.items():
            if value is not _LEFT_OUT:
                keywords[field.removeprefix(_FIELD_PREFIX)] = value
        return keywords

    def _validate(self, arguments: Json) -> BaseModel:
        """First as Python values, since middleware may have put any object among them.

        Then as JSON text, which is the only form in which a strict model takes an enum, a date or a tuple.
        """
        try:
            return self._model.model_validate(arguments)
        except ValidationError as error:
            try:
                text = encode(arguments)
            except PydanticSerializationError:
                raise error from None
            return self._model.model_validate_json(text)


def _is_context(hint: Any) -> bool:
    """True for `Context`, and also for `Context | None` and the like."""
    return any(option in (Context, AgentContext) for option in (hint, *get_args(hint)))


def _description_in(hint: Any) -> dict[str, Any]:
    """`Annotated[int, "The order's number."]` describes the parameter."""
    notes = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
    return {"description": " ".join(notes)} if notes else {}


def _return_schema(signature: inspect.Signature, annotations: Annotations) -> dict[str, Json] | None:
    if signature.return_annotation is signature.empty:
        return None
    try:
        hint = annotations.evaluate(signature.return_annotation)
        return TypeAdapter(hint).json_schema(schema_generator=_Untitled, mode="serialization")
    except (PydanticUserError, NameError, AttributeError, TypeError):
        return None

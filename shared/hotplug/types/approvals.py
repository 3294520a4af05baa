"""When a tool's call needs a person's approval, and what they may change."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from hotplug.types.base import Json, StrictModel
from hotplug.types.durations import PositiveDuration
from hotplug.types.errors import ExpressionError
from hotplug.types.expressions import is_expression, names


def _expression(text: str) -> str:
    if not is_expression(text):
        raise ValueError("This must be an expression. Start it with =")
    try:
        names(text)
    except ExpressionError as error:
        raise ValueError(error.message) from None
    return text


class ApprovalRule(StrictModel):
    """The long form of a tool's `approval`. With no keys, it means the same as `true`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    condition: Annotated[Annotated[str, AfterValidator(_expression)] | None, Field(alias="if")] = None
    """An expression over the call's arguments. Unless it gives `false`, the call needs approval."""
    timeout: PositiveDuration | None = None
    """With no answer by then, the call is denied."""
    editable: tuple[str, ...] = ()
    """The arguments to which an answer may give other values."""
    by: Literal["user"] | None = None
    """`user` lets the run's own end user answer. Otherwise that takes an approver, or one of your own services."""


def long_answer(answer: Json) -> Json:
    """An approval's answer in its long form, since `true` and `{"approved": true}` mean the same."""
    return {"approved": answer} if isinstance(answer, bool) else answer


def _rule_if_mapping(value: object) -> object:
    """So that a mistake in a rule is reported once, and not also as being no boolean."""
    return ApprovalRule.model_validate(value) if isinstance(value, dict) else value


ApprovalOption = Annotated[bool | ApprovalRule, BeforeValidator(_rule_if_mapping)]

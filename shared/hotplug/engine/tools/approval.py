"""A person's approval of a tool call, which holds for the arguments that they were shown and for no others."""

from functools import partial

from hotplug.engine.scope import Scope
from hotplug.engine.tools.sensitive import shown_arguments
from hotplug.extensions.protocols import Tool
from hotplug.extensions.tools import validated_arguments
from hotplug.types.approvals import ApprovalRule, long_answer
from hotplug.types.base import Json, decode, encode
from hotplug.types.errors import Denied, HotplugError, TimedOut
from hotplug.types.expressions import render
from hotplug.types.messages import ToolCall
from hotplug.types.results import jsonable
from hotplug.types.runs import Approval

ANSWER_SCHEMA = {
    "description": 'Answer true, false, or {"approved": true or false, "by": "…", "reason": "…"}.',
    "anyOf": [{"type": "boolean"}, Approval.model_json_schema()],
}


class _EditedApproval(Approval):
    """An answer that has passed the question's schema, which says which arguments it may have."""

    arguments: dict[str, Json] = {}


class ApprovalGate:
    """Stands between one call's middleware and its tool.

    Middleware runs again when the run resumes, and may then give other arguments: an exchange rate has moved, say.
    So the arguments are recorded as the question is asked, and those are the ones that run.
    """

    def __init__(self, scope: Scope, tool: Tool, *, behind_middleware: bool) -> None:
        self._tool = tool
        self._descriptor = descriptor = tool.descriptor
        self._rule = descriptor.approval if isinstance(descriptor.approval, ApprovalRule) else ApprovalRule()
        self._recording = scope.enter("approval")
        # The scope that asks gives the interrupt its id. Version 0.1 asked in the call's own scope and recorded no
        # arguments, so its answers must not count where middleware may have changed them.
        self._asking = self._recording if behind_middleware else scope
        self._first_arguments: Json = None

    async def approved(self, call: ToolCall) -> ToolCall:
        """The call as it was approved. Pauses the run until there is an answer, and raises `Denied` if that is no."""
        was_asked = self._recording.key in self._recording.tree.journal.steps
        if not was_asked and not self._needs_approval(call):
            return call
        arguments = _copy(call.arguments)
        if self._first_arguments is None:
            self._first_arguments = arguments
        elif arguments != self._first_arguments:
            raise Denied(
                "Middleware tried the call again with other arguments, which nobody approved. That try did not run."
            )

        async def record() -> Json:
            return arguments

        call = call.replace(arguments=_copy(await self._recording.step(record)))
        return call.replace(arguments=call.arguments | _copy(self._ask(call)))

    def _needs_approval(self, call: ToolCall) -> bool:
        """Anything but a plain `false` needs it, so that a mistake in the rule lets no call through."""
        if self._rule.condition is None:
            return True
        try:
            return render(self._rule.condition, validated_arguments(self._tool, call.arguments)) is not False
        except (HotplugError, ValueError):
            return True

    def _ask(self, call: ToolCall) -> dict[str, Json]:
        """The arguments that the approver has changed."""
        arguments = shown_arguments(call, self._descriptor.sensitive)
        question = {"type": "approval", "tool": call.name, "call_id": call.id, "arguments": arguments}
        if self._rule.editable:
            question["editable"] = list(self._rule.editable)
        if self._rule.by:
            question["by"] = self._rule.by
        try:
            answer = self._asking.ask(question, self._answer_schema(), self._rule.timeout, partial(self._shown, call))
        except TimedOut as error:
            raise Denied(f"The call was not approved, and did not run. {error.message}") from None
        approval = _EditedApproval.model_validate(long_answer(answer))
        if not approval.approved:
            raise Denied(denial_text(approval))
        return approval.arguments

    def _answer_schema(self) -> dict[str, Json]:
        """An edit that does not fit the tool is refused as it is sent, and the question stays open."""
        editable = self._rule.editable
        parameters = self._descriptor.parameters
        if not editable:
            return ANSWER_SCHEMA
        properties = {name: parameters.get("properties", {}).get(name, {}) for name in editable}
        long_form = Approval.model_json_schema()
        long_form["properties"]["arguments"] = {
            "type": "object",
            "properties": properties,
            "additionalProperties": False,
        }
        definitions: dict[str, Json] = {key: parameters[key] for key in ("$defs", "definitions") if key in parameters}
        description = f'{ANSWER_SCHEMA["description"]} That may also have "arguments", to change {", ".join(editable)}.'
        return {"description": description, "anyOf": [{"type": "boolean"}, long_form], **definitions}

    def _shown(self, call: ToolCall, answer: Json) -> Json:
        """An edited argument is as sensitive as the one that it replaces."""
        if not isinstance(answer, dict) or "arguments" not in answer:
            return answer
        edits = call.replace(arguments=answer["arguments"])
        return answer | {"arguments": shown_arguments(edits, self._descriptor.sensitive)}


def denial_text(approval: Approval) -> str:
    by = f" by {approval.by}" if approval.by else ""
    reason = f" Reason: {approval.reason}" if approval.reason else ""
    return f"The call was denied{by}, and did not run.{reason}"


def _copy(arguments: Json) -> Json:
    """As JSON, and out of the reach of middleware or a tool that changes its arguments in place."""
    return decode(encode(jsonable(arguments)))

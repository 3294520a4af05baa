"""A person's approval of a tool call, which holds for the arguments that they were shown and for no others."""

from hotplug.engine.scope import Scope
from hotplug.engine.tools.sensitive import shown_arguments
from hotplug.types.base import Json, decode, encode
from hotplug.types.errors import Denied
from hotplug.types.messages import ToolCall, ToolDescriptor
from hotplug.types.results import jsonable
from hotplug.types.runs import Approval

ANSWER_SCHEMA = {
    "description": 'Answer true, false, or {"approved": true or false, "by": "…", "reason": "…"}.',
    "anyOf": [{"type": "boolean"}, Approval.model_json_schema()],
}


class ApprovalGate:
    """Stands between one call's middleware and its tool.

    Middleware runs again when the run resumes, and may then give other arguments: an exchange rate has moved, say.
    So the arguments are recorded as the question is asked, and those are the ones that run.
    """

    def __init__(self, scope: Scope, descriptor: ToolDescriptor, *, behind_middleware: bool) -> None:
        self._descriptor = descriptor
        self._recording = scope.enter("approval")
        # The scope that asks gives the interrupt its id. Version 0.1 asked in the call's own scope and recorded no
        # arguments, so its answers must not count where middleware may have changed them.
        self._asking = self._recording if behind_middleware else scope
        self._first_arguments: Json = None

    async def approved(self, call: ToolCall) -> ToolCall:
        """The call as it was approved. Pauses the run until there is an answer, and raises `Denied` if that is no."""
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
        self._ask(call)
        return call

    def _ask(self, call: ToolCall) -> None:
        arguments = shown_arguments(call, self._descriptor.sensitive)
        question = {"type": "approval", "tool": call.name, "call_id": call.id, "arguments": arguments}
        answer = self._asking.ask(question, ANSWER_SCHEMA)
        approval = Approval(approved=answer) if isinstance(answer, bool) else Approval.model_validate(answer)
        if not approval.approved:
            by = f" by {approval.by}" if approval.by else ""
            reason = f" Reason: {approval.reason}" if approval.reason else ""
            raise Denied(f"The call was denied{by}, and did not run.{reason}")


def _copy(arguments: Json) -> Json:
    """As JSON, and out of the reach of middleware or a tool that changes its arguments in place."""
    return decode(encode(jsonable(arguments)))

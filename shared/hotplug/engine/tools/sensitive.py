"""What events may say of a call to a tool that has something `sensitive`."""

from collections.abc import Sequence

from hotplug.events.redaction import concealed
from hotplug.extensions.secrets import MASK
from hotplug.types.base import Json
from hotplug.types.errors import Denied, ErrorInfo, OutcomeUnknown, TimedOut
from hotplug.types.messages import ToolCall

_IN_OUR_WORDS = (Denied.code, OutcomeUnknown.code, TimedOut.code)


def shown_arguments(call: ToolCall, sensitive: Sequence[str]) -> Json:
    """Broken arguments are one text, in which a single argument cannot be found."""
    if sensitive and not isinstance(call.arguments, dict):
        return MASK
    return concealed("arguments", call.arguments, sensitive)


def shown_error(error: ErrorInfo, sensitive: Sequence[str]) -> dict[str, str]:
    """A message may quote an argument or the output. The execution store has it in full."""
    if sensitive and error.code not in _IN_OUR_WORDS:
        return error.brief() | {"message": MASK}
    return error.brief()

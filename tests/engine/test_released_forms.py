"""Steps and turns as the first release stored them."""

import pytest

from hotplug.engine.threads.history import is_paused
from hotplug.types.messages import Message, Turn
from hotplug.types.steps import Step, read_step


@pytest.mark.parametrize(
    ("line", "step"),
    [
        (b'{"key":"/root/call.0.0","value":{"kind":"#"}}', Step("result", "/root/call.0.0", value={"kind": "#"})),
        (b'{"key":"/root/call.0.0#intent"}', Step("intent", "/root/call.0.0")),
        (b'{"key":"/root/call.0.0#repeatable"}', Step("idempotent_intent", "/root/call.0.0")),
        (b'{"key":"/root/node.a#route.skip"}', Step("mark", "/root/node.a", "route.skip")),
        (b'{"key":"/root#declined.a/b#intent"}', Step("mark", "/root", "declined.a/b#intent")),
        (b'{"key":"#alive"}', Step("mark", "", "alive")),
        (
            b'{"key":"/root#mark.3","value":["c",true,false,0.1]}',
            Step("call_order", "/root", "3", ["c", True, False, 0.1]),
        ),
        (b'{"key":"#end","value":"Done."}', Step("end", "", value="Done.")),
        (
            b'{"key":"/root#said.input.0","message":{"role":"user","content":"Go"}}',
            Step("message", "/root", "input.0", message=Message(role="user", content="Go")),
        ),
    ],
)
def test_a_steps_kind_is_read_from_its_key(line, step):
    assert read_step(line) == step


def test_only_a_turn_with_no_field_for_it_is_known_to_be_paused_by_its_text():
    turn = Turn.model_validate_json(
        '{"run_id":"r","messages":[{"role":"tool","tool_call_id":"c",'
        '"content":"Pending: this call waits for a person\'s answer, and has not finished."}]}'
    )

    assert is_paused(turn)
    assert not is_paused(turn.replace(paused=False))
    assert not is_paused(Turn(run_id="r", messages=[Message(role="user", content="Go")]))

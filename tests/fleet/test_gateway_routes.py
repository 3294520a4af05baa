"""The HTTP API, on a gateway as `hotplug dev` starts it."""

import asyncio
import json
from urllib.parse import quote

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from tests.gateway.support import ASYNC, SSE, TOKENS, bearer, data_of, gate, messages, refusal, script, served, stored
from tests.harness import eventually


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    settings = {"admin_tokens": TOKENS["admin"], "open": True, "keepalive": 0.2}
    settings |= {"max_streams": 8, "origins": "http://localhost:3000", "live_text": False}
    async with served(servers, tmp_path_factory.mktemp("fleet"), **settings) as fleet:
        yield fleet
        assert "Traceback" not in fleet.gateway.log


@pytest.fixture
def http(fleet):
    return fleet.gateway.http


async def invoke(http, name, input="Hello", headers=None, **fields):
    return await http.post(f"/agents/{name}/invoke", json={"input": input, **fields}, headers=headers)


async def started(http, name, input="Hello", **fields):
    return (await invoke(http, name, input, **fields)).json()["run_id"]


async def open_streams(http):
    return (await http.get("/readyz")).json()["details"]["streams"]


@pytest.mark.parametrize("name", ["adder", "calculator"])
async def test_an_invoke_answers_with_the_finished_run(http, name):
    response = await invoke(http, name, tags=["a"], config={"max_model_calls": 2})

    run = response.json()
    assert (response.status_code, run["status"], run["output"], run["tags"]) == (
        200,
        "completed",
        "The sum is 5.",
        ["a"],
    )
    assert (await http.get(response.headers["location"])).json() == run


async def test_a_finished_runs_record_reaches_the_gateway_without_the_runs_private_fields(http, fleet):
    records = await fleet.nats.subscribe(f"{fleet.namespace}.internal.record.*")

    run = (await invoke(http, "adder")).json()

    async for message in records.messages:
        if message.subject.endswith(run["run_id"]):
            break
    await records.unsubscribe()
    assert json.loads(message.data) == run
    assert "invoke" not in run


async def test_a_callers_trace_goes_into_the_queue_with_its_invoke(http, fleet):
    queued = await fleet.nats.subscribe(f"{fleet.namespace}.invoke.>", max_msgs=1)
    await fleet.nats.flush()
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"

    await invoke(http, "adder", headers={"traceparent": traceparent})

    assert (await queued.next_msg(30)).headers["traceparent"] == traceparent


async def test_without_live_text_an_openai_stream_has_only_the_try_that_counts(http):
    message = {"role": "user", "content": script(["Yes", {"fail": "now"}], ["No"])}

    response = await http.post("/v1/chat/completions", json={"model": "puppet", "messages": [message], "stream": True})

    chunks = data_of(response.text.removesuffix("data: [DONE]\n\n"))
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "No"


async def test_a_graph_takes_and_gives_json(http):
    assert (await http.post("/graphs/total/invoke", json={"input": {"a": 4}})).json()["output"] == {"sum": 5}


async def test_an_input_larger_than_a_nats_message_comes_back_whole(http):
    text = "é" * 2**20

    assert data_of((await invoke(http, "puppet", text, SSE)).text)[-1]["payload"]["output"] == text


async def test_an_invoke_as_sse_gives_the_stored_events_under_their_ids(http):
    response = await invoke(http, "puppet", "one\n\ndata: two\u2028", SSE)

    events = await stored(http, response.headers["hotplug-run-id"])
    assert data_of(response.text) == events
    assert [line[4:] for line in response.text.split("\n") if line.startswith("id: ")] == [e["id"] for e in events]


async def test_an_async_invoke_has_its_record_at_once_and_can_be_cancelled(http, fleet, tmp_path):
    response = await invoke(http, "puppet", script([gate(tmp_path / "never")]), [("prefer", "wait=0"), *ASYNC.items()])
    place = response.headers["location"]

    assert response.status_code == 202
    assert (await http.get(place)).json()["status"] in ("queued", "running")
    await http.post(f"{place}/cancel")
    assert (await fleet.client.run(response.json()["run_id"]).wait()).status == "cancelled"


async def test_one_idempotency_key_makes_one_run(http):
    async def send(key):
        return await started(http, "puppet", thread_id="keyed", headers={"idempotency-key": key})

    ids = [*await asyncio.gather(send("a b"), send("a b")), await send("a b"), await send("other")]

    assert ids[0] == ids[1] == ids[2] != ids[3]
    assert len((await http.get("/threads/keyed/runs")).json()["runs"]) == 2


@pytest.mark.parametrize(
    ("path", "first", "other"),
    [
        ("/agents/puppet/invoke", {"input": {"a": 1, "b": 2}}, {"input": {"a": 1, "b": 3}}),
        ("/v1/chat/completions", {"model": "puppet", "messages": [{"role": "user", "content": "a"}]}, {"user": "b"}),
        ("/registry/apply", {"manifest": {"agents": {"one": {}}}}, {"manifest": {"agents": {"two": {}}}}),
    ],
)
async def test_an_idempotency_key_is_refused_with_another_body_but_not_another_spelling(http, path, first, other):
    headers = bearer("admin") | {"idempotency-key": path}
    assert (await http.post(path, json=first, headers=headers)).status_code == 200

    assert refusal(await http.post(path, json=first | other, headers=headers)) == (422, "conflict")
    respelt = json.dumps(json.loads(json.dumps(first), object_pairs_hook=lambda pairs: dict(pairs[::-1])), indent=2)
    assert (await http.post(path, content=respelt, headers=headers)).status_code == 200


async def test_a_paused_run_is_listed_and_goes_on_when_answered(http):
    run = (await invoke(http, "refunder")).json()
    assert run["run_id"] in [each["run_id"] for each in (await http.get("/runs?status=interrupted")).json()["runs"]]

    await http.post(f"/runs/{run['run_id']}/resume", json={"answers": {run["interrupts"][0]["id"]: True}})

    events = data_of((await http.get("/events/stream", params={"run_id": run["run_id"]})).text)
    assert events[-1]["payload"]["output"] == "Result: refunded 42"


@pytest.mark.parametrize("thread", ["a/b/runs", "../ü ?#%2F.*>", "line\nbreak\n"])
async def test_a_thread_of_any_name_is_paged_read_and_deleted(http, thread):
    ids = [await started(http, "puppet", text, thread_id=thread) for text in ("one", "two")]
    path = f"/threads/{quote(thread, safe='')}"

    first = (await http.get(f"{path}/runs?limit=1")).json()
    second = (await http.get(f"{path}/runs", params={"after": first["next"]})).json()
    assert [run["run_id"] for run in first["runs"] + second["runs"]] == ids[::-1]
    history = (await http.get(f"{path}/messages")).json()["messages"]
    assert [message["content"] for message in history] == ["one", "one", "two", "one|two"]
    assert (await http.delete(path)).json() == {"runs": 2}
    assert (await http.get(f"{path}/messages")).json()["messages"] == []


async def test_an_artifact_is_a_download_and_never_a_page(http):
    name, page = 'a/"b".html', "<h1>Hello</h1>"
    run = (await http.post("/graphs/keeper/invoke", json={"input": {"name": name, "text": page}})).json()

    assert (await http.get(f"/runs/{run['run_id']}/artifacts")).json() == {"names": [name]}
    response = await http.get(f"/runs/{run['run_id']}/artifacts/{quote(name, safe='')}")
    assert (response.text, response.headers["content-type"]) == (page, "application/octet-stream")
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''a%2F%22b%22.html"
    assert response.headers["x-content-type-options"] == "nosniff"


async def test_components_are_paged_and_described(http):
    first = (await http.get("/registry/components?kind=tool&limit=1")).json()
    rest = (await http.get("/registry/components", params={"kind": "tool", "after": first["next"]})).json()

    assert [each["name"] for each in first["components"] + rest["components"]] == ["add", "keep", "refund"]
    assert (await http.get("/registry/components/tool/add")).json()["input_schema"]["required"] == ["a", "b"]


async def test_a_list_of_components_follows_each_change_and_each_kind(fleet):
    async def names(kind):
        return [each.name for each in await fleet.client.components(kind)]

    before = await names("agent")
    await fleet.client.register("agent:zz-new", {"model": (await names("chat_provider"))[0]})
    assert await names("agent") == [*before, "zz-new"]

    await fleet.client.remove("agent:zz-new")
    assert await names("agent") == before


async def test_code_that_comes_with_an_apply_runs_until_it_is_rolled_back_once(http):
    manifest = {"tools": {"add": {"type": "python", "target": "./lib/tools.py:add"}}}
    files = {"lib/tools.py": "from base import N\ndef add(a: int, b: int) -> int: return N", "base.py": "N = 99"}

    applied = await http.post("/registry/apply", json={"manifest": manifest, "files": files}, headers=bearer("admin"))
    assert (await invoke(http, "adder")).json()["output"] == "The sum is 99."

    for _ in range(2):
        await http.post("/registry/rollback", headers=bearer("admin") | {"idempotency-key": "undo"})
    assert (await invoke(http, "adder")).json()["output"] == "The sum is 5."
    latest = (await http.get("/registry/history?limit=1")).json()["revisions"][0]
    assert (latest["number"], latest["differences"][0]["component"]) == (applied.json()["revision"] + 1, "tool:add")


async def test_an_edit_to_one_sent_file_swaps_only_the_code_that_uses_it(http):
    manifest = {"tools": {name: {"type": "python", "target": f"{name}.py:f"} for name in ("one", "two")}}
    source = "def f() -> int: return 1"

    async def apply(two):
        body = {"manifest": manifest, "files": {"one.py": source, "two.py": two}}
        return (await http.post("/registry/apply", json=body, headers=bearer("admin"))).json()

    first = await apply(source)
    assert [each["component"] for each in (await apply(f"{source}0"))["differences"]] == ["tool:two"]
    assert "two.py, line 2" in (await apply(f"{source}\ndef ("))["problems"][0]["message"]
    await http.post("/registry/rollback", json={"revision": first["revision"] - 1}, headers=bearer("admin"))


async def test_an_apply_can_include_sent_files_but_none_from_the_gateways_disk(http):
    source = "from pathlib import Path\nassert (Path(__file__).parent / 'mail/hi.txt').read_text() == 'Hi'\nf = 1"

    async def dry_run(**code):
        manifest = {"code": code, "resources": {"f": {"type": "python", "target": "f.py:f"}}}
        body = {"manifest": manifest, "files": {"f.py": source, "mail/hi.txt": "Hi"}, "dry_run": True}
        return await http.post("/registry/apply", json=body, headers=bearer("admin"))

    assert (await dry_run(include=["mail/**/*.txt"])).status_code == 200
    assert "No file matches" in (await dry_run(include=[__file__.lstrip("/")])).text
    assert "Send its source" in (await dry_run(requirements=__file__)).text


async def test_an_apply_never_takes_code_from_the_gateways_disk(http, fleet):
    beside = fleet.write("logs/beside.py", "def f() -> int: return 1")
    for target in (beside.name, beside):
        manifest = {"tools": {"f": {"type": "python", "target": f"{target}:f"}}}

        response = await http.post("/registry/apply", json={"manifest": manifest}, headers=bearer("admin"))

        assert refusal(response) == (422, "invalid_manifest")
        assert "Send its source in `files`" in response.json()["problems"][0]["message"]


async def test_the_status_shows_the_gateway_on_the_fleets_revision(http):
    async def shown():
        status = (await http.get("/status")).json()
        return {each["service"] for each in status["replicas"] if each["revision"] == status["revision"]} >= {"gateway"}

    await eventually(shown)


@pytest.mark.parametrize(
    ("request_line", "body", "expected", "says"),
    [
        ("GET /runs/absent", None, (404, "not_found"), "no run absent"),
        ("GET /runs/a.b", None, (400, "invalid_request"), "run_id"),
        ("GET /runs?status=odd", None, (400, "invalid_request"), "interrupted"),
        ("GET /events/stream?run_id=absent", None, (404, "not_found"), "no run absent"),
        ("GET /events/stream?run_id=a&last_event_id=7", None, (400, "invalid_request"), "not an event id"),
        ("GET /registry/components/tool/ad", None, (404, "component_not_found"), "tool:add"),
        (f"GET /threads/t/messages?after={10**30}", None, (400, "invalid_request"), "after"),
        ("GET /docs", None, (404, "not_found"), "/openapi.json"),
        ("PUT /runs", None, (405, "invalid_request"), "/openapi.json"),
        ("POST /agents/ader/invoke", '{"input": 1}', (404, "component_not_found"), "agent:adder"),
        ("POST /agents/a.%3E/invoke", '{"input": 1}', (400, "invalid_name"), "a-z"),
        ("POST /agents/adder/invoke", '{"input": NaN}', (400, "invalid_request"), "not valid JSON"),
        ("POST /agents/adder/invoke", '{"input": 1, "thread": "t"}', (400, "invalid_request"), "thread_id"),
    ],
)
async def test_a_mistake_gets_problem_json_with_a_code_and_a_remedy(http, request_line, body, expected, says):
    response = await http.request(*request_line.split(), content=body)

    assert refusal(response) == expected
    assert says in response.json()["detail"]


async def test_a_request_that_offers_http_2_keeps_its_body(http):
    """As Java's HttpClient does by default, and `curl --http2`."""
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}

    assert (await invoke(http, "puppet", "Hello", offer)).json()["output"] == "Hello"


async def test_a_page_of_a_listed_origin_or_the_gateways_own_is_served(http, fleet):
    assert (await invoke(http, "adder", headers={"origin": fleet.gateway.url})).status_code == 200
    response = await invoke(http, "adder", headers={"origin": "http://localhost:3000"})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "http://localhost:3000")


async def test_a_local_caller_may_invoke_but_not_change_the_registry(http):
    assert (await http.get("/auth")).json() == {"role": "invoke", "tokens": True}
    assert refusal(await http.post("/registry/rollback")) == (401, "permission_denied")


async def test_a_stream_goes_on_after_an_event_named_by_header_or_query(http):
    events = await stored(http, run_id := await started(http, "adder"))
    query = {"run_id": run_id, "last_event_id": events[2]["id"]}

    assert data_of((await http.get("/events/stream", params=query)).text) == events[3:]
    response = await http.get("/events/stream", params=query, headers={"last-event-id": events[5]["id"]})
    assert data_of(response.text) == events[6:]


async def test_a_filtered_stream_ends_with_the_run_and_then_says_that_nothing_follows(http):
    query = {"run_id": await started(http, "adder"), "kind": ["tool.*", "run.started"]}

    events = data_of((await http.get("/events/stream", params=query)).text)

    assert [event["kind"] for event in events] == ["run.started", "tool.started", "tool.completed"]
    again = await http.get("/events/stream", params=query, headers={"last-event-id": events[-1]["id"]})
    assert again.status_code == 204


async def test_a_stream_can_wait_for_a_run_that_has_not_started(http):
    async with http.stream("GET", "/events/stream?run_id=later&wait=true") as response:
        await invoke(http, "adder", run_id="later")

        assert [event async for event in messages(response)] == await stored(http, "later")


async def test_the_fleets_stream_is_live_and_filtered(http):
    async with http.stream("GET", "/events/stream?kind=tool.completed&tag=wanted") as response:
        await invoke(http, "adder")
        run_id = await started(http, "adder", tags=["wanted"])

        event = await anext(messages(response))
    assert (event["run"]["run_id"], event["kind"]) == (run_id, "tool.completed")


async def test_a_quiet_stream_carries_comments(http):
    async with http.stream("GET", "/events/stream?kind=none") as response:
        assert (await anext(response.aiter_text())).startswith(":\n\n")


@pytest.mark.parametrize("accept", ["text/event-stream", "application/json"])
async def test_a_dropped_connection_frees_its_place_and_leaves_the_run_going(http, fleet, tmp_path, accept):
    run_id, input = accept[:4], script(["a", gate(tmp_path / "go"), "b"])
    waiting = asyncio.create_task(invoke(http, "puppet", input, {"accept": accept}, run_id=run_id))
    await eventually(lambda: fleet.client.get_run(run_id))

    waiting.cancel()

    async def freed():
        return await open_streams(http) == 0

    await eventually(freed)
    (tmp_path / "go").touch()
    assert await fleet.client.run(run_id).result() == "ab"


async def test_a_stream_past_the_limit_is_refused(http):
    request, opened = http.build_request("GET", "/events/stream?kind=none"), []
    while (response := await http.send(request, stream=True)).status_code == 200 and len(opened) < 10:
        opened.append(response)
    await response.aread()
    for each in opened:
        await each.aclose()

    assert (len(opened), *refusal(response)) == (8, 429, "limit_exceeded")


async def test_a_websocket_gets_the_same_stream_live(http, fleet, tmp_path):
    run_id = await started(http, "puppet", script(["a", gate(tmp_path / "go"), "b"]), headers=ASYNC)
    events = []

    async with connect(f"ws://127.0.0.1:{fleet.gateway.port}/events/stream?run_id={run_id}", proxy=None) as socket:
        async for message in socket:
            events.append(json.loads(message))
            if events[-1]["kind"] == "model.delta":
                (tmp_path / "go").touch()

    assert (events, socket.close_code) == (await stored(http, run_id), 1000)


@pytest.mark.parametrize(
    ("query", "origin", "status"),
    [("", "http://other.test", 403), ("run_id=absent", None, 404), ("level=9", None, 400)],
)
async def test_a_websocket_is_refused_as_a_request_would_be(fleet, query, origin, status):
    with pytest.raises(InvalidStatus) as refused:
        await connect(f"ws://127.0.0.1:{fleet.gateway.port}/events/stream?{query}", origin=origin, proxy=None)

    assert refused.value.response.status_code == status

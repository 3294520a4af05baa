"""A gateway with tokens: every route against every role, and against generated requests."""

import asyncio
import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from hotplug_gateway.app import openapi
from tests.gateway.support import TOKENS, bearer, refusal, served

EXAMPLES = int(os.environ.get("HOTPLUG_TEST_EXAMPLES", 12))
ROLES = [None, "read", "invoke", "admin"]
NEEDS = {
    None: "GET /auth, GET /healthz, GET /readyz",
    "read": "GET /{collection}/{name}/chat/{thread_id}/messages, "
    "GET /events/stream, GET /runs, GET /runs/{run_id}, GET /runs/{run_id}/events, GET /status, "
    "GET /runs/{run_id}/artifacts, GET /runs/{run_id}/artifacts/{name}, GET /threads/{thread_id}/runs, "
    "GET /threads/{thread_id}/messages, GET /registry/components, GET /registry/components/{kind}/{name}, "
    "GET /registry/history, GET /v1/models, GET /v1/models/{name}, GET /schedules, GET /threads, GET /usage, "
    "GET /traffic, GET /budgets, "
    "POST /registry/diff, GET /registry/rollout",
    "invoke": "POST /{collection}/{name}/chat, GET /{collection}/{name}/chat/{thread_id}/stream, "
    "DELETE /{collection}/{name}/chat/{thread_id}/stream, "
    "POST /agents/{name}/invoke, POST /graphs/{name}/invoke, POST /runs/{run_id}/cancel, "
    "POST /runs/{run_id}/resume, DELETE /threads/{thread_id}, POST /v1/chat/completions, "
    "POST /v1/responses, POST /agents/{name}/ag-ui, "
    "POST /graphs/{name}/ag-ui, POST /mcp, DELETE /runs/{run_id}, POST /runs/{run_id}/retry, "
    "POST /runs/{run_id}/signal, POST /threads/{thread_id}/rewind, POST /threads/{thread_id}/fork, "
    "POST /runs/{run_id}/score",
    "admin": "POST /forget, "
    "POST /registry/apply, POST /registry/rollback, POST /documents, POST /documents/delete, "
    "POST /backtests, GET /runs/{run_id}/case, GET /registry/export, POST /registry/promote, POST /registry/abort",
}
ROUTES = {route: role for role, routes in NEEDS.items() for route in routes.split(", ")}


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "admins").write_text(f"an-older-admin-token\n{TOKENS['admin']}\n")
    tokens = {"read_tokens": TOKENS["read"], "invoke_tokens": TOKENS["invoke"], "admin_tokens_file": folder / "admins"}
    async with served(servers, folder, {"log_level": "debug"}, **tokens) as fleet:
        await (await fleet.client.invoke("adder", "Hello", run_id="done", thread_id="done")).result()
        yield fleet
        assert "Traceback" not in fleet.gateway.log
        assert not any(token in fleet.gateway.log for token in TOKENS.values())


def test_every_route_is_listed_here_with_the_role_that_it_documents():
    documented = {
        f"{method.upper()} {path}": operation.get("security", [{"token": [None]}])[0]["token"][0]
        for path, operations in openapi()["paths"].items()
        for method, operation in operations.items()
    }

    assert documented == ROUTES


@pytest.mark.parametrize("route", ROUTES)
async def test_a_route_admits_its_role_and_those_above_it(fleet, route):
    method, path = route.format(
        run_id="gone" if "DELETE" in route else "done", thread_id="t", kind="agent", collection="agents", name="adder"
    ).split()
    query = {"run_id": "done"} if path == "/events/stream" else {}

    for role in ROLES:
        response = await fleet.gateway.http.request(method, path, params=query, content="[]", headers=bearer(role))

        if ROLES.index(role) < ROLES.index(ROUTES[route]):
            assert refusal(response) == (403 if role else 401, "permission_denied")
        else:
            assert response.status_code in (200, 204, 400, 404, 409), response.text


@pytest.mark.parametrize("role", ROLES)
async def test_a_caller_can_ask_for_its_role(fleet, role):
    assert (await fleet.gateway.http.get("/auth", headers=bearer(role))).json() == {"role": role, "tokens": True}


async def test_a_wrong_token_or_one_in_the_url_counts_as_none(fleet):
    http = fleet.gateway.http
    wrong = await http.get("/runs", headers={"authorization": f"Bearer {TOKENS['read']}x"})
    in_url = await http.get("/runs", params={"token": TOKENS["read"], "access_token": TOKENS["read"]})

    assert (wrong.status_code, in_url.status_code, wrong.headers["www-authenticate"]) == (401, 401, "Bearer")


async def test_with_tokens_any_host_name_is_served(fleet):
    assert (await fleet.gateway.http.get("/runs", headers=bearer("read") | {"host": "agents.test"})).status_code == 200


async def test_the_console_and_the_api_description_need_no_token(fleet):
    assert (await fleet.gateway.http.get("/")).status_code == 200
    assert (await fleet.gateway.http.get("/openapi.json")).json() == openapi()


async def test_a_websocket_takes_its_token_as_a_header_or_a_subprotocol(fleet):
    url = f"ws://127.0.0.1:{fleet.gateway.port}/events/stream?run_id=done"
    with pytest.raises(InvalidStatus, match="401"):
        await connect(url, proxy=None)

    async with connect(url, additional_headers=bearer("read"), proxy=None) as socket:
        assert "run.started" in await socket.recv()
    async with connect(url, subprotocols=[f"bearer.{TOKENS['read']}", "hotplug"], proxy=None) as socket:
        assert (socket.subprotocol, "run.started" in await socket.recv()) == ("hotplug", True)


async def test_an_admin_exports_a_case_and_backtests_it(fleet):
    """This comes before the generated requests, which may roll the agent back."""
    http, admin = fleet.gateway.http, bearer("admin")
    case = (await http.get("/runs/done/case", headers=admin)).json()

    for choice in ({"cases": [case]}, {"filters": {"thread_id": "done", "status": "completed"}, "sample": 1}):
        report = (await http.post("/backtests", json={"manifest": {}} | choice, headers=admin)).json()
        assert (report["runs"], report["same"]) == (1, 1)


@pytest.fixture(scope="module")
def schema():
    return schemathesis.openapi.from_dict(openapi())


@pytest.mark.parametrize("route", ROUTES)
async def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(fleet, schema, route):
    method, path = route.split()
    operation = schema[path][method]
    real = {"run_id": "gone" if method == "DELETE" else "done", "name": "adder", "kind": "agent"}
    cases = st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in GenerationMode))

    @given(case=cases, hit=st.booleans())
    @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    def check(case, hit):
        if hit:  # Made-up names would mostly test the answer 404.
            case.path_parameters = {name: real.get(name, value) for name, value in (case.path_parameters or {}).items()}
        if path == "/events/stream":  # Other streams have no end.
            case.query = (case.query or {}) | {"run_id": "done"}
        checks = [not_a_server_error, content_type_conformance, response_schema_conformance]
        case.call_and_validate(base_url=fleet.gateway.url, headers=bearer("admin"), checks=checks)

    await asyncio.to_thread(check)


async def test_every_route_refuses_a_query_parameter_that_it_does_not_know(fleet):
    http, admin = fleet.gateway.http, bearer("admin")
    for path, operations in (await http.get("/openapi.json")).json()["paths"].items():
        for method in operations:
            address = re.sub(r"\{\w+\}", "x", path.replace("{collection}", "agents"))
            response = await http.request(method, address, params={"colour": "red"}, headers=admin)
            assert response.status_code == 400, path
            assert "no query parameter 'colour'" in response.text, path
    assert "Did you mean 'status'?" in (await http.get("/runs?statu=failed", headers=admin)).text
    assert (await http.get("/runs?status=failed&limit=1", headers=admin)).status_code == 200
    assert (await http.get("/?from=a-link")).status_code == 200

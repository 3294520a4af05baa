"""Roles, tool schemas and files, as each server gets them."""

import json
from base64 import b64encode

import jsonschema
import pytest
from pydantic import TypeAdapter

from hotplug import ChatRequest, errors
from hotplug.engine.models.tool_schemas import portable_parameters
from hotplug.plugins.providers.openai import OpenAISpec
from hotplug.types.messages import input_messages
from tests.plugins.providers.server import Refuse, Say
from tests.plugins.providers.strict import check_schema, drained
from tests.plugins.providers.test_pydantic_ai import bridge

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
PDF = b64encode(b"%PDF-1.7").decode()
PDF_URL = f"data:application/pdf;base64,{PDF}"


async def test_one_system_message_leads_and_roles_take_turns(lab):
    await lab.provider()
    lab.agent(instructions="Be brief.")
    roles = ["system", "user", "user", "assistant", "assistant", "developer", "user"]
    lab.server.will("Fine.")
    await lab.run({"messages": [{"role": role, "content": str(place)} for place, role in enumerate(roles)]})
    assert [(message["role"], message["content"]) for message in lab.server.requests[0]["messages"]] == [
        ("system", "Be brief.\n\n0"),
        ("user", "1\n\n2"),
        ("assistant", "3\n\n4"),
        ("user", "5\n\n6"),
    ]


def variant(kind, **properties):
    return {"properties": {"kind": {"const": kind}} | properties, "required": ["kind", *properties]}


@pytest.mark.parametrize(
    ("schema", "properties", "required"),
    [
        ({}, {}, None),
        ({"type": "object", "properties": {"a": TEXT}, "anyOf": [{"required": ["a"]}, {}]}, {"a": TEXT}, None),
        (
            {"oneOf": [variant("x", a=TEXT), {"$ref": "#/$defs/Y"}], "$defs": {"Y": variant("y", b=NUMBER)}},
            {"kind": {"anyOf": [{"const": "x"}, {"const": "y"}]}, "a": TEXT, "b": NUMBER},
            ["kind"],
        ),
        (
            {"allOf": [{"properties": {"a": TEXT}, "required": ["a"]}, {"properties": {"b": NUMBER}}, {"$ref": "#"}]},
            {"a": TEXT, "b": NUMBER},
            ["a"],
        ),
        ({"properties": {"items": {"type": "array"}}}, {"items": {"type": "array", "items": {}}}, None),
        (
            {"properties": {"a": {"type": "array", "items": [TEXT, NUMBER]}}},
            {"a": {"type": "array", "prefixItems": [TEXT, NUMBER], "items": {"anyOf": [TEXT, NUMBER]}}},
            None,
        ),
    ],
)
def test_a_schema_becomes_one_that_servers_accept(schema, properties, required):
    original = json.dumps(schema)
    portable = portable_parameters(schema)
    check_schema(portable)
    assert (portable["properties"], portable.get("required")) == (properties, required)
    assert json.dumps(schema) == original


TREE = {"type": "array", "items": {"anyOf": [TEXT, {"$ref": "#/anyOf/0/properties/a"}]}}


@pytest.mark.parametrize(
    ("schema", "fitting", "unfitting"),
    [
        ({"anyOf": [variant("x", a=TEXT), variant("y", b={"$ref": "#/anyOf/0/properties/a"})]}, "text", 1),
        ({"anyOf": [variant("x", a=TREE), variant("y", b={"$ref": "#/anyOf/0/properties/a"})]}, [["text"]], [[1]]),
        ({"allOf": [{"properties": {"a/1": TEXT, "b": {"$ref": "#/allOf/0/properties/a~11"}}}]}, "text", 1),
        ({"properties": {"a": {"type": "array", "items": [TEXT]}, "b": {"$ref": "#/properties/a/items/0"}}}, "text", 1),
    ],
    ids=["a branch", "a branch that refers to itself", "an escaped name", "a tuple"],
)
def test_a_reference_still_leads_to_a_part_that_has_moved(schema, fitting, unfitting):
    portable = portable_parameters(schema)
    check_schema(portable)
    validator = jsonschema.Draft202012Validator(portable | {"required": []})
    assert validator.is_valid({"b": fitting})
    assert not validator.is_valid({"b": unfitting})


def test_a_schema_that_servers_accept_is_sent_as_it_is():
    schema = {"properties": {"a": {"default": {"type": "array"}}}, "required": ["a"], "type": "object"}
    assert json.dumps(portable_parameters(schema)) == json.dumps(schema)


async def test_arguments_are_checked_against_the_original_schema(lab, any_api):
    def label(pair: tuple[str, int]) -> str:
        return "labelled"

    lab.extensions.tools.register("label", label)
    lab.agent(tools=["label"])
    lab.server.will(Say(calls=[("label", {"pair": [1, "a"]}, "c"), ("label", {"pair": ["a", 1]}, "d")]), "Done.")
    assert (await lab.run()).output == "Done."
    assert [each["call_id"] for each in lab.payloads("tool.completed")] == ["d"]


def with_file(**file):
    return {"messages": [{"role": "user", "content": [{"type": "file", "file": file}]}]}


PDF_AS_PICTURE = {"type": "image_url", "image_url": {"url": PDF_URL}}
PDF_AS_SENT = {
    "openai": {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}},
    "responses": {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
    "anthropic": {
        "type": "document",
        "source": {"type": "base64", "media_type": "application/pdf", "data": PDF},
        "title": "a.pdf",
    },
}


@pytest.mark.parametrize("data", [PDF_URL, PDF])
async def test_a_pdf_reaches_each_api_in_its_form_also_in_later_turns(lab, any_api, data):
    lab.server.will("A contract.", "Two pages.")
    await lab.run(with_file(filename="a.pdf", file_data=data), thread_id="t")
    await lab.run("How long?", thread_id="t")
    body = lab.server.requests[1]
    assert (body.get("messages") or body["input"])[0]["content"] == [PDF_AS_SENT[any_api]]


async def test_a_server_that_refuses_file_parts_gets_a_pdf_as_a_picture(lab):
    await lab.provider()
    lab.server.will(Refuse(400, {"message": "Invalid content part type: file"}), "A contract.")
    assert (await lab.run(with_file(filename="a.pdf", file_data=PDF))).output == "A contract."
    assert lab.server.requests[-1]["messages"][0]["content"] == [PDF_AS_PICTURE]


def test_gemini_gets_a_pdf_as_a_picture_from_the_first_request():
    gemini = OpenAISpec(model="gemini-3.8-flash", base_url="https://generativelanguage.googleapis.com/v1beta/openai")
    request = ChatRequest(messages=input_messages(with_file(filename="a.pdf", file_data=PDF)))
    assert gemini.body(request, gemini.known_quirks())["messages"][0]["content"] == [PDF_AS_PICTURE]


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ({"file_id": "file_1"}, {"type": "file", "file_id": "file_1"}),
        (
            {"filename": "a.csv", "file_data": b64encode("é,1".encode()).decode()},
            {"type": "text", "media_type": "text/plain", "data": "é,1"},
        ),
        ({"file_data": "data:image/png;base64,AAAA"}, {"type": "base64", "media_type": "image/png", "data": "AAAA"}),
    ],
)
async def test_anthropic_gets_other_files_by_their_kind(lab, file, source):
    from anthropic.types import MessageParam

    await lab.provider("anthropic")
    lab.server.will("Read.")
    await lab.run(with_file(**file))
    [message] = lab.server.requests[0]["messages"]
    sdk_type = TypeAdapter(MessageParam)
    assert drained(sdk_type.validate_python(message)) == message
    assert message["content"][0]["source"] == source


@pytest.mark.parametrize(("file", "sent"), [({"file_data": PDF}, PDF_URL), ({"file_id": "file-1"}, "file-1")])
async def test_a_file_goes_through_pydantic_ai(lab, file, sent):
    await bridge(lab, "openai-chat")
    lab.server.will("Read.")
    await lab.run(with_file(**file))
    assert sent in lab.server.requests[0]["messages"][0]["content"][0]["file"].values()


@pytest.mark.parametrize("file", [{"filename": "a.pdf"}, {"file_data": "https://a.test/a.pdf"}])
def test_a_file_without_content_is_refused_with_the_field_to_mend(file):
    with pytest.raises(errors.HotplugError, match="file_data"):
        input_messages(with_file(**file))

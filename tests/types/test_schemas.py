import re

import pytest

from hotplug.types.errors import InvalidSchema
from hotplug.types.schemas import check_schema, violation

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
PAIR = {"items": [{"type": "string"}, {"type": "integer"}], "additionalItems": False}


@pytest.mark.parametrize(
    ("schema", "fits", "does_not"),
    [
        ({"pattern": r"^[\p{L}\p{N} ]+$"}, "Köln 2", "Köln!"),
        ({"pattern": r"^\d+$"}, "3", "٣"),
        ({"pattern": "^a$"}, "a", "a\n"),
        ({"pattern": r"^(?!\.)[\w-.]+$"}, "a-b.c", ".a"),
        ({"pattern": r"^(?<twice>.)\k<twice>[^]$"}, "aa\n", "ab\n"),
        ({"pattern": r"^(?P<python>a)\Z"}, "a", "aZ"),
        ({"patternProperties": {r"^\p{Lu}": {"type": "integer"}}}, {"Ä": 1}, {"Ä": "1"}),
        ({"multipleOf": 0.01}, 19.99, 19.999),
        (DRAFT_7 | PAIR, ["a", 1], ["a", 1, 2]),
        (PAIR, ["a", 1], [1, "a"]),
        (DRAFT_4 | {"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        (DRAFT_4 | {"required": [], "type": "object"}, {}, 1),
        ({"properties": {"n": {"maximum": 5, "exclusiveMaximum": True}}}, {"n": 4}, {"n": 5}),
        ({"minimum": 0, "exclusiveMinimum": False, "not": {"const": 1}}, 0, 1),
        ({"properties": {"n": {"required": True}}}, {"n": 1}, {}),
        ({"$schema": "urn:a-dialect-of-its-own", "type": "string"}, "a", 1),
        ({"$ref": "#/$defs/Page[Order]", "$defs": {"Page[Order]": {"type": "array"}}}, [], 1),
        (DRAFT_7 | {"type": "string", "format": "email"}, "formats only describe", 1),
    ],
)
def test_schemas_are_read_as_their_authors_meant(schema, fits, does_not):
    assert violation(schema, fits) is None
    assert violation(schema, does_not)


def test_a_fault_in_a_union_is_that_of_the_closest_branch():
    schema = {"anyOf": [{"type": "null"}, {"properties": {"tags": {"items": {"type": "string"}}}}]}

    assert violation(schema, {"tags": ["a", 1]}) == '$.tags[1]: 1 is not of type "string"'


def test_a_long_value_does_not_crowd_out_the_fault():
    fault = violation({"type": "integer"}, "x" * 10_000)

    assert len(fault) < 600
    assert fault.endswith('is not of type "integer"')


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"properties": {"a": {"type": "thing"}}}, "at $.properties.a.type"),
        ({"pattern": "("}, "not a regular expression"),
        ("{}", "must be an object"),
    ],
)
def test_what_is_no_schema_is_refused(schema, words):
    with pytest.raises(InvalidSchema, match=re.escape(words)):
        check_schema(schema)


def test_a_reference_to_a_file_is_not_followed(tmp_path):
    (other := tmp_path / "other.json").write_text("{}")

    check_schema({"$ref": other.as_uri()})
    with pytest.raises(InvalidSchema, match=r"own \$defs"):
        violation({"$ref": other.as_uri()}, 1)

"""A refusal says what to do about it."""

import pytest

from hotplug.plugins.providers.failures import failure


@pytest.mark.parametrize(
    ("body", "remedy"),
    [({"error": {"message": "model 'llama3.2' not found"}}, "ollama pull"), ("404 page not found", "ends in /v1")],
)
def test_a_missing_model_is_told_from_a_wrong_address(body, remedy):
    assert remedy in failure(404, body).message

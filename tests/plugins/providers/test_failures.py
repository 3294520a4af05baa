"""What a server's error means, and what to do about it."""

import pytest

from hotplug.plugins.providers.failures import failure


@pytest.mark.parametrize(
    ("body", "remedy"),
    [({"error": {"message": "model 'llama3.2' not found"}}, "ollama pull"), ("404 page not found", "ends in /v1")],
)
def test_a_missing_model_is_told_from_a_wrong_address(body, remedy):
    assert remedy in failure(404, body).message


def code_of(status, message, **fields):
    return failure(status, {"error": {"message": message, **fields}}).code


@pytest.mark.parametrize(
    "message",
    [
        "prompt is too long: 213462 tokens > 200000 maximum",
        "Your input exceeds the context window of this model",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens",
        "Please reduce the length of the messages or completion",
        "the request exceeds the available context size, try increasing it",
        "prompt token count of 140000 exceeds the limit of 128000",
        "Your request exceeded model token limit: 1500 (requested: 1620)",
        "Input is too long for requested model.",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "Prompt exceeds max length",
        "tokens in request more than max tokens allowed",
        "Range of input length should be [1, 30720]",
        "Input length 9000 exceeds the maximum allowed input length of 8192 tokens",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "too many tokens: total number of tokens in the prompt cannot exceed 4081",
        "Total tokens of image and text exceed max message tokens",
        "model_context_window_exceeded",
    ],
)
def test_overflow_is_recognised_in_any_usual_wording(message):
    assert code_of(400, message) == code_of(None, message) == "context_overflow"


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (429, "Request too large for the model on tokens per min (TPM)", "provider_unavailable"),
        (None, "Too many tokens, please wait before trying again.", "provider_unavailable"),
        (429, "You exceeded your current quota, please check your plan and billing details.", "provider_unavailable"),
        (500, "upstream billing service timeout", "provider_unavailable"),
        (400, "max_tokens is too large: 90000. This model supports at most 16384 completion tokens", "provider_error"),
        (400, "max_tokens: 90000 > 64000, which is the maximum allowed number of output tokens", "provider_error"),
        (400, "messages.0.content.1.image: image exceeds 5 MB maximum", "provider_error"),
        (500, "Failed to load image or audio file", "provider_error"),
        (400, "The response was filtered due to the prompt triggering our content management policy.", "refused"),
        (400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy.", "refused"),
        (403, "This model requires moderation. Your input was flagged for violence", "refused"),
        (400, "Content Exists Risk", "refused"),
    ],
)
def test_other_faults_are_told_from_overflow_and_from_each_other(status, message, code):
    assert code_of(status, message) == code


@pytest.mark.parametrize("status", [429, None])
@pytest.mark.parametrize(
    "code",
    [
        "insufficient_quota",
        "credit_balance_exhausted",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "billing_hard_limit_reached",
        "Your project has exceeded its monthly spending cap.",
    ],
)
def test_a_spend_limit_is_not_a_passing_fault(status, code):
    assert code_of(status, "No.", code=code) == "provider_error"


def test_a_users_words_that_the_server_quotes_decide_nothing():
    body = {"detail": [{"msg": "Extra inputs are not permitted", "input": "What is a context window?"}]}
    assert failure(422, body).code == "provider_error"

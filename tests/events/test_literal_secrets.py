"""What counts as a secret that is written out, or that a URL carries."""

import pytest

from hotplug.extensions.secrets import SecretMasker, is_literal_secret

URLS = [
    "nats://98761234@host:4222",
    "https://98761234@example.com/repo.git",
    "https://example.com/v1?limit=5&api_key=98761234#top",
    "redis://db/0?password=98761234",
]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("password", 98761234),
        ("password", 9876.1234),
        ("password", "$${NO_REFERENCE}"),
        *(("url", url) for url in URLS),
    ],
)
def test_a_secret_that_is_written_out_is_found(key, value):
    assert is_literal_secret(("options", key), value)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("max_tokens", 1000),
        ("use_password", True),
        ("url", "postgresql://ada@db/orders"),
        ("url", "https://example.com/@ada?to=ada@example.com&page_token=abc"),
        ("url", "https://example.com/v1?api_key=${KEY}&token={token}"),
        ("url", "nats://${TOKEN}@host"),
        ("url", "nats://${file:token}@host"),
    ],
)
def test_a_reference_or_an_ordinary_value_is_not(key, value):
    assert not is_literal_secret(("options", key), value)


@pytest.mark.parametrize("url", URLS)
def test_a_secret_in_a_url_is_masked_from_then_on(url):
    (masker := SecretMasker()).add_url(url)

    assert masker.mask("98761234 was refused") == "[redacted] was refused"

"""Model settings that come with an invoke."""

import pytest

SAMPLING = {"sampling": {"temperature": 0, "top_p": 0.5, "max_tokens": 900}}


@pytest.mark.parametrize("type", ["openai", "anthropic"])
async def test_they_reach_the_server_but_cannot_raise_the_entrys_limit(lab, type):
    await lab.provider(type, max_tokens=500)
    lab.agent()
    lab.server.will("Done.")

    assert (await lab.run(config=SAMPLING)).output == "Done."
    sent = lab.server.requests[-1]
    assert (sent["temperature"], sent["top_p"], sent["max_tokens"]) == (0, 0.5, 500)


async def test_one_that_the_entrys_options_fix_is_refused(lab):
    await lab.provider(options={"top_p": 0.9})
    lab.agent()

    assert "`top_p` fixed" in (await lab.run(config=SAMPLING)).error.message

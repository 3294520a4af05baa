"""What a manifest's entries accept."""

import pytest
from pydantic import ValidationError

from hotplug.types.specs import ProviderOptions


@pytest.mark.parametrize("stray", [{"description": "Ours"}, {"display_name": "Ours"}, {"tags": ["ours"]}])
def test_a_rate_limit_takes_none_of_the_keys_of_a_component(stray):
    with pytest.raises(ValidationError, match="Extra inputs"):
        ProviderOptions.model_validate({"rate_limit": {"requests": 60} | stray})

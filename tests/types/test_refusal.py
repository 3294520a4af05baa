"""The one error that stands for all the problems of a change."""

import pytest

from hotplug.types.errors import ChangeRefused, DataLoss, InvalidManifest, Unavailable, refusal


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        ([ChangeRefused, ChangeRefused], ChangeRefused),
        ([ChangeRefused, Unavailable], ChangeRefused),
        ([Unavailable], Unavailable),
        ([ChangeRefused, DataLoss], InvalidManifest),
    ],
)
def test_a_replica_that_was_unavailable_does_not_decide_the_type(kinds, expected):
    assert type(refusal([kind.problem("No.") for kind in kinds])) is expected

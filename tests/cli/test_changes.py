"""What the commands that change a fleet print."""

import pytest

from hotplug.types.base import utc_now
from hotplug.types.revisions import Applied
from hotplug.types.rollouts import Auto, Rollout
from hotplug_cli.changes import show
from hotplug_cli.output import Output


@pytest.mark.parametrize(("auto", "ending"), [(None, "`hotplug promote` finishes."), (Auto(), "finishes by itself.")])
def test_a_canary_says_how_it_will_finish(capsys, auto, ending):
    rollout = Rollout(
        id="r",
        percent=5,
        auto=auto,
        live_revision=1,
        live_digest="a",
        candidate_revision=2,
        candidate_digest="b",
        started=utc_now(),
        step=2,
        updated=utc_now(),
    )

    show(Output(as_json=False), Applied(revision=2, committed=True, rollout=rollout))

    assert capsys.readouterr().out.rstrip().endswith(ending)

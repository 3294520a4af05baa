"""A validator that remembers a sound state finds just what one that looks at everything does."""

from random import Random

from hotplug.extensions.factories import FactoryRegistry
from hotplug.registry.validation import Validator
from hotplug.types.settings import Settings

NAMES = "abcd"


def _any_entry(chance):
    name, other = chance.choice(NAMES), chance.choice(NAMES)
    return chance.choice(
        [
            (f"chat_provider:{name}", {"type": "scripted", "replies": ["Hi"]}),
            (f"chat_provider:{name}", {"type": "unknown"}),
            (f"agent:{name}", {"model": other}),
            (f"graph:{name}", {"nodes": {"only": {"agent": other}}}),
            (f"graph:{name}", {"nodes": {"only": {"graph": other}}}),
            (f"alias:{name}", {"target": f"{chance.choice(['chat_provider', 'graph'])}:{other}"}),
            (f"run_store:{name}", {"type": "memory"}),
        ]
    )


def test_a_series_of_changes_is_judged_as_each_would_be_alone():
    chance, factories, settings = Random(1), FactoryRegistry.installed(), Settings.load()
    remembering = Validator(factories, settings, fleet=False)
    entries, accepted = {}, 0
    for _ in range(600):
        proposed = entries | dict(_any_entry(chance) for _ in range(chance.randint(1, 2)))
        removed = {chance.choice(sorted(proposed))} if chance.random() < 0.3 else set()
        proposed = {component: entry for component, entry in proposed.items() if component not in removed}
        problems = remembering.problems(proposed, removed)
        assert problems == Validator(factories, settings, fleet=False).problems(proposed, removed)
        if not problems:
            accepted += 1
            if chance.random() < 0.8:  # A sound change may still be refused, or be a dry run.
                entries = proposed
    assert 50 < accepted < 550

import pytest

from hotplug import HotplugError, Manifest
from hotplug.types import errors

MODEL = "chat_providers: {default: {type: scripted, replies: [hi]}}\n"


def problems_in(file):
    with pytest.raises(HotplugError) as caught:
        Manifest.load(file).validate()
    return caught.value.problems


def test_every_problem_is_reported_at_once_with_its_file_line_and_remedy(write):
    write("tools.py", "def search(): ...")
    file = write(
        "hotplug.yaml",
        """
        chat_providers:
          default: {type: scriptd}
          Big Model: {type: scripted, replies: [hi]}
        tools:
          search: {type: python, target: "tools.py:search"}
          search: {type: python, target: "tools.py:search"}
          fetch: {type: python, target: "missing.py:fetch"}
        agents:
          search:
            instrutions: Look it up.
            tools: [serch]
          lead: {tools: [search], agents: [search]}
          ping: {agents: [pong]}
          pong: {agents: [ping]}
          typed: {output_schema: {type: objekt}}
        agnets: {}
        """,
    )

    problems = problems_in(file)

    expected = [
        (2, "invalid_manifest", "Did you mean 'scripted'?"),
        (3, "invalid_name", "Use up to 64 of a-z"),
        (6, "duplicate_component", "already on line 5"),
        (7, "invalid_manifest", "Paths are relative to the manifest"),
        (10, "invalid_manifest", "Did you mean 'instructions'?"),
        (11, "missing_dependency", "Did you mean 'search'?"),
        (12, "duplicate_component", "would both be offered as 'search'"),
        (13, "invalid_manifest", "agent:ping → agent:pong → agent:ping"),
        (15, "invalid_schema", "Not a valid JSON Schema"),
        (16, "invalid_manifest", "Did you mean 'agents'?"),
    ]
    assert [(each.line, each.code) for each in problems] == [(line, code) for line, code, _ in expected]
    for problem, (line, _, remedy) in zip(problems, expected, strict=True):
        assert remedy in problem.message
        assert str(problem).startswith(f"{file}:{line}: ")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tools: {a: {target: 'x:y'}}", "This key is required. One of:"),
        ("tools: {a: {type: python, target: tools.py}}", "Write 'file.py:name'"),
        ("tools: {a: {type: [python]}}", "Unknown type"),
        ("plans: {a: {type: python, target: 'x:y'}}", "Unknown type 'python'"),
        ("schedules: {a: {type: python, target: 'x:y'}}", "Unknown type 'python'"),
        ("tools: [a, b]", "not a list"),
        ("tools: {a: tools.py}", "An entry is a mapping"),
        ("- tools", "mapping of sections"),
        ("agents: {a: {tools: search}}", "must be a list"),
        ("agents: {a: {limits: {model_cals: 3}}}", "Did you mean"),
        ("agents: {a: {agents: [a]}}", "Break the cycle"),
        ("aliases: {a: {}}", "This key is required"),
        ("aliases: {a: {target: [x]}}", "valid string"),
        ("aliases: {a: default}", "starts with no kind"),
        ("aliases: {a: 'chat_provider:gone'}", "not in chat_providers"),
        ("aliases: {a: 'chat_provider:default', b: 'alias:a'}", "not an alias"),
        ("aliases: {default: 'chat_provider:default'}", "has that name already"),
        ("aliases: {a: 'chat_provider:default'}\nagents: {b: {tools: [a]}}", "points at chat_provider:default"),
        ("session_stores: {default: {type: memory}}", "cannot serve a fleet"),
        ("agents: {a: {instructions: !include a.txt}}", "Tags such as !include"),
        ("agents: &a {a: *a}", "expand without end"),
    ],
)
def test_a_mistake_is_named(write, text, cause):
    with pytest.raises(HotplugError) as caught:
        Manifest.load(write("hotplug.yaml", MODEL + text if ":" in text else text)).validate()

    assert cause in caught.value.message


@pytest.mark.parametrize(
    "entry",
    [
        "chat_providers: {a: {type: openai, model: m, api_key: 98761234}}",
        "chat_providers: {a: {type: openai, model: m, api_kee: x, api_key: sk-98761234}}",
        "chat_providers: {a: {type: openai, model: m, headers: {Authorization: Bearer 98761234}}}",
        "run_stores: {default: {type: redis, url: 'redis://:98761234@db'}}",
        "resources: {a: {type: python, target: 'db:pool', options: {login: {password: x98761234}}}}",
    ],
)
def test_a_literal_secret_is_refused_and_not_repeated(write, entry):
    problems = problems_in(write("hotplug.yaml", entry))

    assert "Use a reference" in str(problems)
    assert "98761234" not in str(problems)


def test_validation_reads_no_secret_and_runs_no_code(write):
    write("tools.py", "raise SystemExit('imported')\ndef search(): ...")
    manifest = Manifest.load(
        write(
            "hotplug.yaml",
            """
            chat_providers:
              default: {type: openai, model: m, api_key: "${NEVER_SET}", base_url: "${file:/nowhere}"}
            tools:
              search: {type: python, target: "tools.py:search"}
            """,
        )
    )

    manifest.validate()

    assert manifest.entries["chat_provider:default"]["api_key"] == "${NEVER_SET}"


def test_a_syntax_error_in_an_imported_file_is_found_with_its_line(write):
    write("tools.py", "import helpers")
    write("helpers.py", "x = 1\ndef broken(:")

    [problem] = problems_in(write("hotplug.yaml", "tools:\n  a: {type: python, target: 'tools.py:a'}"))

    assert (problem.line, problem.message[:19]) == (2, "helpers.py, line 2:")


def test_a_target_that_its_file_cannot_define_is_found_without_running_it(write):
    write("tools.py", "def search(): ...")
    write("made.py", "globals()['se' + 'rch'] = print")
    text = "tools:\n  a: {type: python, target: 'tools.py:serch'}\n  b: {type: python, target: 'made.py:serch'}"

    [problem] = problems_in(write("hotplug.yaml", text))

    assert (problem.line, problem.message) == (2, "tools.py defines no 'serch'. Did you mean 'search'?")


def test_the_built_in_default_store_gives_way_to_an_alias(write):
    manifest = Manifest({"run_stores": {"main": {"type": "redis"}}, "aliases": {"default": "run_store:main"}})

    assert [each for each in manifest.validate() if each.startswith("run_store")] == ["run_store:main"]


def test_a_publisher_behind_a_shut_gate_says_how_to_open_it(write, monkeypatch):
    monkeypatch.setenv("HOTPLUG_QUEUE", "false")

    [problem] = problems_in(write("hotplug.yaml", "event_publishers: {a: {type: jetstream}}"))

    assert (problem.code, "HOTPLUG_QUEUE" in problem.message) == ("unsupported", True)


def test_too_many_components_are_refused_by_the_name_of_the_limit(monkeypatch):
    monkeypatch.setenv("HOTPLUG_MAX_COMPONENTS", "10")

    with pytest.raises(errors.LimitExceeded, match="max_components"):
        Manifest({"agents": {f"a{n}": {} for n in range(3)}}).validate()


def test_too_much_code_is_refused_by_the_name_of_the_limit(write, monkeypatch):
    monkeypatch.setenv("HOTPLUG_MAX_BUNDLE_BYTES", "100")
    write("tools.py", "#" * 101)

    [problem] = problems_in(write("hotplug.yaml", "tools: {a: {type: python, target: 'tools.py:a'}}"))

    assert "max_bundle_bytes" in problem.message


def test_thousands_of_missing_dependencies_are_all_listed():
    with pytest.raises(errors.MissingDependency) as caught:
        Manifest({"agents": {f"a{n}": {"model": f"m{n}"} for n in range(3000)}}).validate()

    assert len(caught.value.problems) == 3000


def test_the_ten_registry_errors_are_distinct_types_whose_codes_survive_the_wire():
    codes = {
        errors.DuplicateComponent: "duplicate_component",
        errors.ComponentNotFound: "component_not_found",
        errors.InvalidName: "invalid_name",
        errors.InvalidSchema: "invalid_schema",
        errors.MissingDependency: "missing_dependency",
        errors.ListenerFailure: "listener_failure",
        errors.EventQueueFull: "event_queue_full",
        errors.TypeMismatch: "component_type_mismatch",
        errors.RedactionFailure: "redaction_failure",
        errors.RegistrationLocked: "registration_locked",
    }

    for kind, code in codes.items():
        arrived = errors.ErrorInfo.model_validate_json(kind("why").info.encode()).exception()
        assert (type(arrived), arrived.code, arrived.message) == (kind, code, "why")
        assert [other for other in codes if isinstance(arrived, other)] == [kind]

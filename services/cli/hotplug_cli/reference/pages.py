"""One function for each page of the reference. Each yields the page's headings, paragraphs and tables."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from hotplug.extensions.factories import FactoryRegistry
from hotplug.manifest.code_section import SECTION, CodeSection
from hotplug.nats import api
from hotplug.registry.entries import IMPLIED_TYPES
from hotplug.types import errors
from hotplug.types.ids import KIND_OF
from hotplug.types.payloads import PAYLOADS
from hotplug.types.policy import Limits, RuntimePolicy
from hotplug.types.runs import Invoke, RunInfo
from hotplug.types.settings import Settings
from hotplug.types.specs import Spec
from hotplug_cli.main import app
from hotplug_cli.reference.markdown import FieldTables, code, codes, one_line, table
from hotplug_gateway.app import openapi
from hotplug_gateway.ownership import Users
from hotplug_gateway.problems import status_of
from hotplug_gateway.settings import GatewaySettings

NOTICE = "<!-- Generated from the code. To change it, edit the docstrings there and run `make reference`. -->"
_END_USERS = {
    Users.NEVER: "no",
    Users.PUBLIC: "what is `public`",
    Users.OWN_RUN: "their own runs",
    Users.OWN_OR_PAUSED_RUN: "their own runs; approvers also paused ones",
    Users.OWN_DATA: "their own data",
}


def generated() -> dict[str, str]:
    """Each page's text, by its file name."""
    pages = {
        "commands.md": commands(),
        "errors.md": error_codes(),
        "events.md": events(),
        "http.md": routes(),
        "manifest.md": manifest(),
        "record.md": record(),
        "requests.md": requests(),
        "settings.md": settings(),
    }
    return {name: "\n\n".join(filter(None, [NOTICE, *blocks])) + "\n" for name, blocks in pages.items()}


def settings() -> Iterator[str]:
    def variables(model: type[Settings | GatewaySettings], names: list[str]) -> str:
        tables = FieldTables()
        fields = tables.rows(tables.schema(model))
        prefix = model.model_config["env_prefix"]
        rows = [[code(prefix + name.upper()), *fields[name]] for name in names]
        return table(["Variable", "Type", "Default", "Meaning"], rows)

    limits = list(RuntimePolicy.model_fields)
    yield "# Settings"
    yield "Settings are environment variables. Times are in seconds. Give every service of a fleet the same values."
    yield "## Services and clients"
    yield variables(Settings, [name for name in Settings.model_fields if name not in limits])
    yield "## Limits"
    yield (
        "An error names the limit that caused it. In process, these are the fields of `RuntimePolicy`, in lower case. "
        "An agent can set the following under its `limits`, and an invoke's `config` can lower them: "
        f"{codes(Limits.model_fields)}."
    )
    yield variables(Settings, limits)
    yield "## Gateway"
    yield variables(GatewaySettings, list(GatewaySettings.model_fields))


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Each command takes `--json`, to print JSON. The exit status is 1 after an error or a failed run. Otherwise "
        "it is 0, even if the run has only paused. A command talks to the fleet at `HOTPLUG_NATS_URL`. If that is "
        "unset, it uses the `hotplug dev` that runs in its folder or in one above, and failing that `127.0.0.1:4222`."
    )
    yield from _command("hotplug", get_command(app))


def _command(name: str, command: Any) -> Iterator[str]:
    """A command's section, or those of all the commands in a group."""
    if subcommands := getattr(command, "commands", None):
        for subname in sorted(subcommands):
            yield from _command(f"{name} {subname}", subcommands[subname])
        return
    rows = []
    for parameter in command.params:
        if "--json" in parameter.opts:
            continue
        if parameter.param_type_name == "argument":
            written = code(parameter.metavar or parameter.name.upper())
        else:
            written = codes([*parameter.opts, *parameter.secondary_opts])
        default = code(parameter.default) if parameter.default else ""
        rows.append([written, "required" if parameter.required else default, parameter.help])
    yield f"## `{name}`"
    yield one_line(command.help)
    yield table(["Argument", "Default", "Meaning"], rows)


def manifest() -> Iterator[str]:
    factories = FactoryRegistry.installed()
    tables = FieldTables()
    yield "# Manifest fields"
    yield "[The manifest](../manifest.md) explains sections and entries. Every entry takes the following fields."
    yield tables.table(Spec)
    yield f"## `{SECTION}`"
    yield _docstring(CodeSection)
    yield tables.table(CodeSection)

    python = factories.spec("resource", "python")
    yield "## `type: python`"
    yield _docstring(python)
    yield tables.table(python, without=Spec.model_fields)

    links = {python: "[`python`](#type-python)"}
    for section, kind in KIND_OF.items():
        specs = {name: factories.spec(kind, name) for name in factories.types(kind)}
        new = {name: spec for name, spec in specs.items() if spec not in links}
        links |= {spec: f"[`{name}`](#{name}-in-{section})" for name, spec in new.items()}
        yield f"## `{section}`"
        yield f"Types: {', '.join(links[spec] for spec in specs.values())}."
        if kind in IMPLIED_TYPES:
            yield f"An entry with no `type` has the type `{IMPLIED_TYPES[kind]}`."
        for name, spec in new.items():
            yield f"### `{name}` in `{section}`"
            yield _docstring(spec)
            yield tables.table(spec, without=Spec.model_fields)
    yield from tables.nested()


def requests() -> Iterator[str]:
    tables = FieldTables()
    yield "# Invokes and requests"
    yield "These are the JSON bodies that a fleet takes. [Calling over NATS](../nats.md) says how to send them."
    yield "## An invoke"
    yield "`Client.invoke` and the gateway's invoke routes take the same fields."
    yield tables.table(Invoke)
    yield "## Requests"
    yield 'Each is at `hotplug.api.<request>`. A refusal is `{"error": {"code", "message"}}`.'
    for endpoint in sorted(api.ENDPOINTS, key=lambda endpoint: endpoint.name):
        yield f"### `{endpoint.name}`"
        yield f"{endpoint.summary} It takes {_schema_link(endpoint.request)} and gives {_schema_link(endpoint.reply)}."
        yield FieldTables(links=False).table(endpoint.request)
    yield from tables.nested()


def _schema_link(model: type) -> str:
    return f"[{model.__name__}](../../proto/schemas/{model.__name__}.json)"


def record() -> Iterator[str]:
    tables = FieldTables(defaults=False)
    yield "# A run's record"
    yield "`run.info()`, `runs.get`, `GET /runs/{id}` and `hotplug runs RUN` give it."
    yield tables.table(RunInfo)
    yield from tables.nested()


def routes() -> Iterator[str]:
    rows_by_tag = defaultdict(list)
    for path, methods in openapi()["paths"].items():
        for method, operation in methods.items():
            rows_by_tag[operation["tags"][0]].append(_route(f"{method.upper()} {path}", operation))
    yield "# HTTP routes"
    yield (
        "[The gateway](../gateway.md) serves these. `GET /openapi.json` describes every parameter and body. The role "
        "is what a static token needs. The next column says what a signed-in [end user](../tenants.md) may reach."
    )
    for tag, rows in rows_by_tag.items():
        yield f"## {tag}"
        yield table(["Route", "Role", "End users", "Query", "Body", "Does"], rows)


def _route(route: str, operation: dict[str, Any]) -> list[str]:
    role = "none"
    end_users = "yes"
    if "security" in operation:
        role = operation["security"][0]["token"][0]
        end_users = _END_USERS[Users(operation["x-end-users"])]
    query = [parameter["name"] for parameter in operation.get("parameters", ()) if parameter["in"] == "query"]
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
    fields = body.get("schema", {}).get("properties", ())
    return [code(route), role, end_users, codes(query), codes(fields), operation.get("description", "")]


def events() -> Iterator[str]:
    tables = FieldTables(defaults=False)
    yield "# Event kinds"
    yield "Each event has [an envelope](../events.md#the-envelope) and a payload, typed in `hotplug.types.payloads`."
    yield "## Payloads"
    for payload, kinds in PAYLOADS.items():
        yield f"### {codes(kinds)}"
        yield f"{_docstring(payload)} The class is `{payload.__name__}`."
        yield tables.table(payload)
    yield from tables.nested()


def error_codes() -> Iterator[str]:
    classes = {**errors.ERRORS, errors.HotplugError.code: errors.HotplugError}
    rows = [
        [code(name), code(error.__name__), str(status_of(error(""))), _docstring(error)]
        for name, error in sorted(classes.items())
    ]
    yield "# Errors"
    yield (
        "Each error is a class in `hotplug.errors`, and a subclass of `HotplugError`. It has the same class and code "
        "in process and over the wire. The status is the gateway's, with [a few exceptions](../gateway.md#errors)."
    )
    yield table(["Code", "Class", "Status", "Meaning"], rows)


def _docstring(documented: type) -> str:
    """The first paragraph. Later ones are for those who work on the code."""
    return one_line(inspect.cleandoc(documented.__doc__ or "").partition("\n\n")[0])

"""`rollout`, and how a rollout's state is put in words."""

from collections.abc import Iterator

from rich.console import RenderableType

from hotplug import Client
from hotplug.types.rollouts import Rollout, RolloutReport, Side
from hotplug_cli.output import Output, plain, table


async def rollout(output: Output) -> None:
    async with Client() as client:
        report = await client.rollout()
    output.result(report, lambda: draw_report(report))


def state_of(rollout: Rollout) -> str:
    live = rollout.live_revision
    candidate = rollout.candidate_revision
    if rollout.state == "promoted":
        return f"Revision {candidate} was promoted."
    if rollout.state == "aborted":
        return f"Revision {candidate} was withdrawn at {rollout.percent:g}%."
    return f"Revision {candidate} gets {rollout.percent:g}% of new runs, beside the live revision {live}."


def draw_report(report: RolloutReport) -> Iterator[RenderableType]:
    yield plain(state_of(report), "bold red" if report.state == "aborted" else "bold")
    if report.reason:
        yield plain(report.reason)
    sides = {
        f"live ({report.live.revision})": report.live,
        f"candidate ({report.candidate.revision})": report.candidate,
    }
    if report.earlier.runs:
        sides = {"live, before": report.earlier} | sides
    scores = sorted({name for side in sides.values() for name in side.scores})
    columns = [_column(side, scores) for side in sides.values()]
    labels = ["runs", "failed", "tool errors", "median time", "95th percentile", "cost of a run"]
    labels += [f"score: {name}" for name in scores]
    yield ""
    yield table(["", *sides], zip(labels, *columns, strict=True))
    if report.state == "running":
        yield ""
        yield from _next_step(report)


def _column(side: Side, scores: list[str]) -> list[str]:
    cells = [f"{side.runs:,}"]
    cells += [f"{count:,} ({count / side.runs:.1%})" if side.runs else "" for count in (side.failed, side.tool_errors)]
    cells += ["" if seconds is None else f"{seconds:.3g} s" for seconds in (side.p50_seconds, side.p95_seconds)]
    cells.append("" if side.cost_usd is None else f"${side.cost_usd:.5f}")
    for name in scores:
        score = side.scores.get(name)
        cells.append(f"{score.mean:.2f} over {score.count:,}" if score else "")
    return cells


def _next_step(report: RolloutReport) -> Iterator[RenderableType]:
    if report.candidate.runs and not report.live.runs + report.earlier.runs:
        yield plain("The live revision has had no runs to compare with, so it cannot abort itself yet.", "yellow")
    if report.auto:
        yield (
            f"It moves on after {report.auto.runs:,} runs and {report.auto.time:g} s at this step. "
            f"It has had {report.runs_at_step:,} runs since {report.updated.astimezone():%H:%M:%S}."
        )
    yield "`hotplug promote` makes it live, `hotplug promote PERCENT` widens it, and `hotplug abort` withdraws it."

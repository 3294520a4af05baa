"""Tools over a tiny built-in library, so that the example needs no network."""

from hotplug import Context

PAGES = [
    "Durable agents keep a record of each step.",
    "After a crash, agents replay their record.",
    "Sourdough needs a warm kitchen.",
]
PAPERS = [
    "Fencing tokens give durable work one owner.",
    "Idempotency keys let agents repeat a call safely.",
]


def _matching(texts: list[str], query: str) -> list[str]:
    return [text for text in texts if any(word in text.lower() for word in query.lower().split())]


async def search(q: str) -> list[str]:
    """Searches the web."""
    return _matching(PAGES, q)


async def arxiv(q: str) -> list[str]:
    """Searches papers."""
    return _matching(PAPERS, q)


async def check(text: str) -> dict[str, object]:
    """Says whether a draft will do, and if not, why."""
    good = "Sources:" in text
    return {"text": text, "good": good, "feedback": None if good else "End with 'Sources:' and name them."}


async def publish(text: str, ctx: Context) -> str:
    """Keeps the report as an artifact of the run, and returns its name."""
    await ctx.artifacts.put("report.txt", text)
    return "report.txt"

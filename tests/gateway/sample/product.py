from string import ascii_lowercase

from hotplug import Context


def confirm(order: int) -> str:
    return f"confirmed {order}"


async def note(text: str, ctx: Context) -> str:
    await ctx.artifacts.put("note", text)
    return text


async def whoami(input, ctx):
    return {"tenant": ctx.tenant, "user": ctx.user, "context": ctx.context}


async def broken(input, ctx):
    await ctx.step("ask the warehouse", lambda: None)
    raise RuntimeError("It broke.")


class Mirror:
    """Answers with all that it was sent."""

    async def stream(self, request):
        yield "\n".join(f"{message.role}: {message.text}" for message in request.messages)


class Letters:
    model = "letters"

    async def embed(self, texts):
        return [[1.0 + text.count(letter) for letter in ascii_lowercase] for text in texts]


mirror = Mirror()

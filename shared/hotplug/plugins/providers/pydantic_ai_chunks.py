"""What a pydantic-ai model streams and reports, in Hotplug's terms."""

from pydantic_ai import messages as ai

from hotplug.types.messages import PROGRESS, Chunk, Reasoning, Usage


def chunk_of(event: ai.ModelResponseStreamEvent) -> Chunk:
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            return text
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            return text
        case ai.PartStartEvent(part=ai.ThinkingPart(content=text)):
            return Reasoning(text)
        case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought)):
            return Reasoning(thought or "")
    return PROGRESS


def usage_of(response: ai.ModelResponse) -> Usage:
    used = response.usage
    return Usage(
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cached_tokens=used.cache_read_tokens,
        cache_write_tokens=used.cache_write_tokens,
    )

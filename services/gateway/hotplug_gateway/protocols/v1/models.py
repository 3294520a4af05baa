"""The list of models, which are the agents."""

from typing import Literal

from fastapi import APIRouter

from hotplug.types.base import Record
from hotplug_gateway.ownership import Users
from hotplug_gateway.routing import TheCaller, TheGateway, needs

router = APIRouter(tags=["OpenAI"], prefix="/v1")


class Model(Record):
    """An agent, as OpenAI's API describes a model."""

    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "hotplug"


class Models(Record):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("/models", **needs("read", users=Users.PUBLIC))
async def list_models(gateway: TheGateway, caller: TheCaller) -> Models:
    """The agents."""
    return Models(data=[Model(id=agent.name) for agent in await gateway.components(caller, "agent")])


@router.get("/models/{name}", **needs("read", users=Users.PUBLIC))
async def get_model(gateway: TheGateway, caller: TheCaller, name: str) -> Model:
    """One agent."""
    agent = f"agent:{name}"
    described = await gateway.describe(caller, agent) or await gateway.client.component(agent)
    return Model(id=described.name)

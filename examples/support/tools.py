"""The agent's tools. The shop and the customer are the run's owner, so the model cannot choose others."""

from typing import Annotated, Any

from pydantic import Field

from hotplug import Context
from hotplug.errors import ToolError

ORDERS = """
SELECT id, item, status, cents, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = id) AS refunded_cents
FROM orders WHERE shop = ? AND customer = ?
"""


def list_orders(ctx: Context) -> list[dict[str, Any]]:
    """The customer's orders, with what each cost and how much of that has been refunded."""
    with ctx.resources["db"].connection() as db:
        return [dict(order) for order in db.execute(ORDERS, _customer(ctx))]


def refund(order_id: int, cents: Annotated[int, Field(gt=0)], reason: str, ctx: Context) -> dict[str, int]:
    """Refunds all or part of one of the customer's orders."""
    with ctx.resources["db"].connection() as db:
        db.execute("BEGIN IMMEDIATE")
        # After a crash the call comes again with the same key, and finds its refund made.
        if not db.execute("SELECT 1 FROM refunds WHERE key = ?", [ctx.idempotency_key]).fetchone():
            order = db.execute(f"{ORDERS} AND id = ?", [*_customer(ctx), order_id]).fetchone()
            if order is None:
                raise ToolError(f"This customer has no order {order_id}.")
            if cents > (left := order["cents"] - order["refunded_cents"]):
                raise ToolError(f"Only {left} cents of order {order_id} are left to refund.")
            db.execute("INSERT INTO refunds VALUES (?, ?, ?, ?)", [ctx.idempotency_key, order_id, cents, reason])
    return {"order_id": order_id, "refunded_cents": cents}


def _customer(ctx: Context) -> tuple[str, str]:
    """A customer's id counts within their shop."""
    if not (ctx.tenant and ctx.user):
        raise ToolError("The customer is not signed in. Ask them to sign in first.")
    return ctx.tenant, ctx.user

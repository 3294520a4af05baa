"""The ten tools on offer. Each gives 5 KB of records as JSON text."""

import json

RESULT_LENGTH = 5000
_RECORDS = json.dumps(
    [{"id": 1000 + n, "status": "shipped", "city": "Tromsø", "note": f"Parcel {n} left the depot."} for n in range(60)],
    ensure_ascii=False,
)


def result_for(query):
    return f"{query}: {_RECORDS}"[:RESULT_LENGTH]


def _search_tool(subject):
    async def search(query: str, limit: int = 20, newest_first: bool = True) -> str:
        return result_for(query)

    search.__name__ = search.__qualname__ = f"find_{subject}"
    search.__doc__ = f"Search the shop's {subject} by any words in them, and give the matching records as JSON."
    return search


find_orders = _search_tool("orders")
find_parcels = _search_tool("parcels")
find_invoices = _search_tool("invoices")
find_refunds = _search_tool("refunds")
find_products = _search_tool("products")
find_reviews = _search_tool("reviews")
find_coupons = _search_tool("coupons")
find_tickets = _search_tool("tickets")
find_stores = _search_tool("stores")
find_policies = _search_tool("policies")

TOOLS = [value for name, value in globals().items() if name.startswith("find_")]

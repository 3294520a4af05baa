def order_status(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} is on its way."

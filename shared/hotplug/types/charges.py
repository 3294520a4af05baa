"""What calls have used and cost, as steps and records keep it."""

from collections.abc import Iterable
from typing import NamedTuple


class Charge(NamedTuple):
    """What one model was used for on one day. It is stored as a list, so a new field goes last."""

    day: str
    """In UTC, such as `2027-03-01`."""
    model: str | None
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    is_priced: bool = True
    """False if `cost_usd` leaves out tokens whose price is not known."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def merged(charges: Iterable[Charge]) -> tuple[Charge, ...]:
    """One charge for each day and model."""
    totals: dict[tuple[str, str | None], Charge] = {}
    for charge in charges:
        if earlier := totals.get((charge.day, charge.model)):
            charge = Charge(
                charge.day,
                charge.model,
                earlier.input_tokens + charge.input_tokens,
                earlier.output_tokens + charge.output_tokens,
                earlier.cost_usd + charge.cost_usd,
                earlier.is_priced and charge.is_priced,
            )
        totals[charge.day, charge.model] = charge
    return tuple(totals.values())


def total_cost(charges: tuple[Charge, ...]) -> float | None:
    """In US dollars. None if any price is not known."""
    if all(charge.is_priced for charge in charges):
        return round(sum((charge.cost_usd for charge in charges), 0.0), 12)
    return None

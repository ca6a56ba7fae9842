"""What an action costs, and what an order leaves."""

from typing import Any, NamedTuple


class Prices(NamedTuple):
    """Each is (actions, 1), in NumPy or torch."""

    cost: Any
    per_order: Any
    kept: Any  # the share of revenue left after margin and discount
    unsubscribe: Any

    def of_order(self, value: Any) -> Any:
        return value * self.kept - self.per_order

    def profit(self, orders: Any, value: Any, unsubscribed: Any) -> Any:
        return orders * self.of_order(value) - self.cost - unsubscribed * self.unsubscribe

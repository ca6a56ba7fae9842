"""A small shop's config and events. Times are seconds after `START`."""

START = 1_772_409_600.0
TABLES = {
    "seed": 1,
    "actions": {"email": {"cost": 0.1}},
    "features": {"orders": "number"},
    "outcomes": {"window": "100s"},
    "holdout": {"share": 0.0},
}


def trigger(name, customer, time, **features):
    return {
        "type": "trigger",
        "id": name,
        "customer_id": customer,
        "time": START + time,
        "features": features,
    }


def outcome(name, customer, time, value=10.0):
    return {"type": "outcome", "id": name, "customer_id": customer, "time": START + time, "value": value}


def visits(count, first=0):
    """One trigger a second, each from a new customer."""
    return [trigger(f"t{n}", f"c{n}", n, orders=n % 5) for n in range(first, first + count)]


def orders_for(triggers):
    return [outcome(f"o{e['id']}", e["customer_id"], e["time"] - START + 0.5) for e in triggers]

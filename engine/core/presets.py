"""Ready-made `[mapping]` tables. A user's own keys and events are laid over them."""

from typing import Any

# Event names follow Segment's e-commerce and e-mail specs. Which event is a trigger is the user's to say.
_SEGMENT: dict[str, Any] = {
    "batch": "batch",
    "name": ["event", "type"],
    "unlisted": "ignore",
    "fields": {
        "id": "messageId",
        "customer_id": ["userId", "anonymousId"],
        "time": ["timestamp", "originalTimestamp", "sentAt", "receivedAt"],
        "timezone": "context.timezone",
        "features": "properties",
        "value": ["properties.revenue", "properties.total", "properties.value"],
    },
    "events": {
        "identify": {"type": "profile", "fields": {"features": ["traits", "context.traits"]}},
        "page": {"type": "activity", "defaults": {"kind": "visit"}},
        "screen": {"type": "activity", "defaults": {"kind": "visit"}},
        "Order Completed": "outcome",
        "Order Refunded": {"type": "outcome", "value_scale": -1},
        "Email Opened": {"type": "activity", "defaults": {"kind": "open"}},
        "Email Link Clicked": {"type": "activity", "defaults": {"kind": "click"}},
        # A record's own `channel` is the library that sent it ("web", "server"), not a channel of ours.
        # With no channel, the customer is opted out of all of them.
        "Unsubscribed": {"type": "unsubscribe", "fields": {"channel": "properties.channel"}},
        "Email Marked as Spam": {"type": "unsubscribe", "fields": {"channel": "properties.channel"}},
    },
}

PRESETS = {"segment": _SEGMENT, "rudderstack": _SEGMENT}

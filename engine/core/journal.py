"""A step as one block of columns, with no raw id. A snapshot and the blocks after it rebuild the state."""

from engine.core.events import EventBatch
from engine.core.learner import Learner
from engine.core.loop import repeat
from engine.core.partition import Partition
from engine.core.step import Grounds, Step
from engine.errors import StateError
from engine.models.storage import pack, unpack


def pack_step(batch: EventBatch, step: Step) -> bytes:
    columns = {name: getattr(batch, name) for name in ("events", "features", "logged", "zones", "now")}
    block = {"batch": columns, "labels": list(batch.labels.items()), "verdicts": step.grounds}
    return pack("step", {**block, "paused": step.paused, "stamp": step.schema.stamp()})


def replay(partition: Partition, learner: Learner | None, block: bytes) -> Step:
    """Repeat a step. A block is valid only under the config that wrote it."""
    tree = unpack("step", block)
    partition.schema.check(tree["stamp"])
    if not partition.schema.unchanged(tree["stamp"]):
        raise StateError("the journal was written with other actions or features than the stored config has")
    batch = EventBatch(**tree["batch"], labels=dict(tree["labels"]))
    return repeat(partition, learner, batch, tree["paused"], Grounds(*tree["verdicts"]))

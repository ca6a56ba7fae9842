import math
import random

from engine.runtime.merging import merge_order


def test_the_order_is_the_same_however_few_records_are_at_hand():
    rng = random.Random(3)
    for _ in range(100):
        times = [[rng.choice([n, n, n - 5, math.nan]) for n in range(rng.randrange(20))] for _ in range(3)]
        whole, pieces = merge_order(times, [False] * 3), []
        while any(times):
            at_hand = [own[: rng.randrange(2, 6)] for own in times]
            awaited = [len(some) < len(own) for some, own in zip(at_hand, times, strict=True)]
            for number in merge_order(at_hand, awaited)[: rng.randrange(1, 5)]:
                pieces.append(number)
                del times[number][0]
        assert pieces == whole


def test_one_wild_time_does_not_hold_up_its_input():
    assert merge_order([[1, 9e9, 3, 5], [2, 4, 6]], [False, False]) == [0, 1, 0, 0, 1, 0, 1]

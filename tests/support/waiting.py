import time


def wait_until(condition, patience=180, pause=0.1):
    """Return the condition's first true value. The patience only ends a test that would hang."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return value

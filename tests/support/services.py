"""Tests that need outside programs say so when they skip, and CI forbids the skip."""

import os
import shutil

import pytest

REQUIRE_VARIABLE = "LIFTSTREAM_REQUIRE_SERVICES"


def missing(*programs):
    return [name for name in programs if not shutil.which(name)]


def require(service, missing_programs):
    if missing_programs:
        reason = f"the {service} tests need programs that are not on PATH: {', '.join(missing_programs)}"
        (pytest.fail if os.environ.get(REQUIRE_VARIABLE) else pytest.skip)(reason)

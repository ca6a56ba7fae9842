import tarfile
from pathlib import Path

import pytest

from engine.models import storage
from engine.runtime.folder.store import FORMAT_VERSION
from tests.stored.make import CAPPED, HISTORY, LAST_SECOND
from tests.support.site import Site, trigger


def test_the_folder_and_what_it_holds_have_one_format_version():
    assert FORMAT_VERSION == storage.FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_folder_and_bundle_of_each_released_format_go_on_deciding(tmp_path, version):
    site = Site(tmp_path)
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    responsive, deaf = ({"orders": 1, "tier": tier} for tier in ("gold", "silver"))
    site.append(
        [
            trigger("last", "customer-00001", LAST_SECOND),
            trigger("capped", CAPPED, LAST_SECOND, features=responsive),
            trigger("responsive", "new-1", LAST_SECOND, features=responsive),
            trigger("deaf", "new-2", LAST_SECOND, features=deaf),
        ]
    )
    site.run("--no-refine")
    capped, responsive, deaf = site.decisions()
    assert capped["probabilities"]["none"] == 1 and "email" in capped["blocked"]
    assert responsive["model_version"] == 1
    assert responsive["uplift"]["email"] > deaf["uplift"]["email"] + 5
    status = site.ask("status")
    assert status["learned_decisions"] + status["open_decisions"] == HISTORY + 4

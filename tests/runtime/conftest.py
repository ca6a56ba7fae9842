import pytest

from tests.support.site import Site, shop_events


@pytest.fixture(scope="session")
def events():
    return shop_events(600)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, events):
    """The output of one undisturbed run on `events`."""
    return Site(tmp_path_factory.mktemp("unbroken"), events).run()


@pytest.fixture
def site(tmp_path, events):
    return Site(tmp_path, events)

import pytest

from engine.errors import ConfigError
from engine.runtime.config_file import read_config, storable_source

TEXT = '[actions."café"]\ncost = 0.1\n'


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "config.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(path)

    return read


def test_a_config_saved_on_windows_reads_the_same(read):
    assert read(TEXT.replace("\n", "\r\n").encode("utf-8-sig")) == read(TEXT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode("utf-16"), "save it as UTF-8"),
        (TEXT + "cost = ", "line 3|end of document"),
        (TEXT + "cots = 1", "did you mean `cost`"),
        (TEXT + '[customers]\nsalt = "${NOT_SET_ANYWHERE}"', "customers.salt needs .* NOT_SET_ANYWHERE"),
    ],
)
def test_a_bad_config_names_its_file_and_the_cause(read, content, cause):
    with pytest.raises(ConfigError, match=rf"config\.toml.*({cause})"):
        read(content)


def test_secrets_come_from_the_environment_and_are_never_stored(read, monkeypatch):
    monkeypatch.setenv("LIFTSTREAM_SALT", "pepper")
    monkeypatch.setenv("BROKER", "127.0.0.1:19092")
    config = read(TEXT + '[kafka]\nbootstrap_servers = "${BROKER}"')
    assert (config.customers.salt, config.kafka.bootstrap_servers) == ("pepper", "127.0.0.1:19092")
    assert storable_source(config) == {"actions": {"café": {"cost": 0.1}}, "customers": {}}

import pytest

from tests.support.training import write_blocks


@pytest.fixture(scope="session")
def blocks(tmp_path_factory):
    return write_blocks(tmp_path_factory.mktemp("blocks"))

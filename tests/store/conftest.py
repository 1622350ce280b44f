import pytest

from ferrule import Store
from tests.store.postgres import postgres

__all__ = ["postgres"]


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/chats.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(url):
    with Store(url) as opened:
        yield opened

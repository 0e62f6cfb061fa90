import pytest

from tests.unit.storage.reports.harness import LedgerHarness


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def ledger(database_url):
    with LedgerHarness(database_url) as ledger:
        yield ledger

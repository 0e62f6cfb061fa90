import pytest

from serve_app.storage.database import open_database
from tests.unit.router.control.harness import ControlPlaneHarness


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)])
def harness(request, tmp_path):
    url = f"sqlite:///{tmp_path}/ledger.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").create_database()
    database = open_database(url)
    yield ControlPlaneHarness(database)
    database.dispose()

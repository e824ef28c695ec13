import shutil

import pytest
from pyarrow import csv

from graphs import planted
from warehouses import succeed, write_rows


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from coterie import get_session

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("spark"))  # for whatever the catalog writes
        session = get_session(brief=True)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def edges_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("edges") / "follows.csv"
    csv.write_csv(planted(), file)
    return file


@pytest.fixture(scope="session")
def labels_file(tmp_path_factory):
    """Every fifth user's planted group, and one user outside the graph."""
    rows = [(user, f"group {user % 4}") for user in [*range(0, 600, 5), 9000]]
    return write_rows(tmp_path_factory.mktemp("labels") / "labels.csv", "user_id,label", rows)


@pytest.fixture(scope="session")
def published(spark, edges_file, labels_file, tmp_path_factory):
    """A finished run, for tests that only read it."""
    out = tmp_path_factory.mktemp("published") / "warehouse"
    succeed("run", edges=edges_file, labels=labels_file, out=out)
    return out


@pytest.fixture
def warehouse(published, tmp_path):
    """A copy of the finished run, for tests that write."""
    return shutil.copytree(published, tmp_path / "warehouse")


def pytest_collection_modifyitems(items):
    """The longest files go first, so that both processes finish together."""
    longest = {"test_installed.py": -3, "test_update.py": -2, "test_manual.py": -1}
    items.sort(key=lambda item: longest.get(item.path.name, item.path.parent.name == "kernels"))

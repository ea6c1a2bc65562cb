import pytest
from patches import run_studies_in_process


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_workers():
    with run_studies_in_process():
        yield

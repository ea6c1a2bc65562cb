import pytest
from scenario.key_inputs import write_input_files


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory):
    write_input_files(directory := tmp_path_factory.mktemp("inputs"))
    return directory

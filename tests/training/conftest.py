import pytest

from causalturn.data.pool import read_pool
from tests.support.models import disable_tf32


@pytest.fixture(scope="session")
def examples(cli, config, tmp_path_factory):
    """The training split of the tone pool."""
    output_directory = tmp_path_factory.mktemp("examples")
    cli("synth", config, "--out", output_directory)
    return read_pool(output_directory / "pool").train


@pytest.fixture(autouse=True)
def use_exact_convolutions():
    with disable_tf32():
        yield

import pytest

from tests.support.benchmark import ToneBenchmark


@pytest.fixture
def benchmark(cli, corpus, tmp_path):
    return ToneBenchmark(cli, corpus, tmp_path)

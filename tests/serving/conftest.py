import asyncio

import pytest

from causalturn.serving.config import ServerConfig
from causalturn.serving.server import start_server
from tests.support.serving import QUERY, TEST_TIMEOUT, create_endpointer


@pytest.fixture
def endpointer():
    return create_endpointer()


@pytest.fixture
def run_scenario(endpointer):
    """Return a function that starts a server for `endpointer` and awaits `scenario(url)`."""

    def run(scenario, extra_engines=(), **settings):
        async def run_with_server():
            config = ServerConfig(**{"port": 0, "max_calls": 8, "drain_timeout": 0, **settings})
            async with asyncio.timeout(TEST_TIMEOUT), start_server(endpointer, config, extra_engines) as url:
                return await scenario(url + QUERY)

        return asyncio.run(run_with_server())

    return run

"""Tests of a real server with real weights.

pip install -r tests/requirements.txt
LLAMERO_BIN=target/release/llamero pytest tests
"""

from collections.abc import Iterator

import pytest
from served import EXACT_SMOL, Served


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Served]:
    """SmolLM2 with its own weights and template, and no key."""
    slots = tmp_path_factory.mktemp("slots")
    with Served(*EXACT_SMOL, "--alias", "smol", "-c", 2048, "--slot-save-path", slots) as served:
        yield served


@pytest.fixture(scope="session")
def server_url(server: Served) -> str:
    return server.url

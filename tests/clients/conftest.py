import pytest
from sdk import KEY, anthropic_client, openai_client
from served import SMOL, TOOL_TEMPLATE, Served


@pytest.fixture(scope="session")
def agent_server():
    """SmolLM2 with a template for tools and reasoning, and a key."""
    with Served(*SMOL, *TOOL_TEMPLATE, "-c", 2048, "--api-key", KEY) as served:
        yield served


@pytest.fixture
def oai(server):
    with openai_client(server) as client:
        yield client


@pytest.fixture
def ant(server):
    with anthropic_client(server) as client:
        yield client


@pytest.fixture
def oai_agent(agent_server):
    with openai_client(agent_server) as client:
        yield client


@pytest.fixture
def ant_agent(agent_server):
    with anthropic_client(agent_server) as client:
        yield client

"""Tests of `python -m llamero.cluster` on real Ray processes. `.ci/full cluster` runs them."""

import pytest
from llamero.cluster.__main__ import LOCAL_RAY_DEFAULTS, RAY_DEFAULTS


@pytest.fixture(scope="module")
def two_nodes():
    """The address of a cluster whose nodes each have room for one process."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (RAY_DEFAULTS | LOCAL_RAY_DEFAULTS).items():
            patch.setenv(name, value)
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "object_store_memory": 1 << 28}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            cluster.add_node(**node)
            cluster.wait_for_nodes()
            yield cluster.address
        finally:
            cluster.shutdown()

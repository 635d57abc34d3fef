"""Tests of the installed package. `.ci/python.sh` runs them on a debug build."""

import llamero
import pytest
from support import EXACT, FAMILIES, HUGE_CONTEXT, SMOL


@pytest.fixture(scope="session")
def smol():
    with llamero.Model(SMOL, context=1024, gpu_layers=0) as model:
        yield model


@pytest.fixture
def tiny():
    with llamero.Model(FAMILIES / "qwen2", context=HUGE_CONTEXT, max_sequences=5, **EXACT) as model:
        yield model

"""The parts of `llamero.cluster` that need no cluster. The rest is tested in `cluster/`."""

import json
import subprocess
import sys

import pytest
from llamero.cluster._affinity import REMEMBERED, Affinity, prefixes
from llamero.cluster._layout import Layout


def chat(*texts, **others):
    messages = [{"role": "user", "content": text * 300} for text in texts]
    return prefixes(json.dumps(others | {"messages": messages}).encode())


def test_a_later_turn_starts_with_the_prefixes_of_an_earlier():
    first, second = chat("one", seed=1), chat("one", "two", stream=True)
    assert 0 < len(first) < len(second) and second[: len(first)] == first
    assert not set(first) & set(chat("two", "one")) and not set(first) & set(chat("one", model="other"))


@pytest.mark.parametrize("body", [b"", b"\xff", b"[1]", b"7", b'{"prompt": "short"}', b"[" * 100_000])
def test_any_body_is_routed(body):
    assert prefixes(body) == []


def test_a_prefix_stays_with_its_replica_until_that_is_overloaded():
    affinity = Affinity(slack=2)
    assert affinity.choose(chat("one"), {"a": 1, "b": 0}) == "b"
    assert affinity.choose(chat("two"), {"a": 0, "b": 0}) == "a"
    assert affinity.choose(chat("one", "more"), {"a": 0, "b": 2}) == "b"
    assert affinity.choose(chat("one", "else"), {"a": 0, "b": 3}) == "a"
    # Both have the first turn now, so the longer match decides, and then the load.
    assert affinity.choose(chat("one", "more", "yet"), {"a": 0, "b": 1}) == "b"
    assert affinity.choose(chat("one"), {"a": 0, "b": 1}) == "a"


def test_dead_replicas_and_old_prefixes_are_forgotten():
    affinity = Affinity(slack=2)
    affinity.choose(chat("one"), {"a": 0})
    affinity.choose([], {"b": 0})
    assert affinity.choose(chat("one"), {"a": 1, "b": 0}) == "b"
    affinity.choose([number.to_bytes(8, "little") for number in range(REMEMBERED)], {"b": 0})
    assert affinity.choose(chat("one"), {"a": 0, "b": 1}) == "a"


@pytest.mark.parametrize(
    ("nodes", "layout", "each"),
    [
        ([(16, 0)], Layout(2, 1, None), (8, 0)),
        ([(16, 0), (4, 0)], Layout(2, 1, None), (8, 0)),
        ([(16, 0), (4, 0)], Layout(1, 2, None), (4, 0)),
        ([(0, 0), (8, 0), (8, 0)], Layout(1, 3, None), (4, 0)),
        ([(1, 0)], Layout(3, 1, None), (0.3333, 0)),
        ([(32, 0), (8, 2)], Layout(2, 1, None), (4, 1)),
        ([(32, 0), (8, 2)], Layout(2, 1, 0), (16, 0)),
        ([(8, 1)], Layout(2, 1, None), (4, 0.5)),
        ([(8, 1)], Layout(2, 1, 1), (1, 1)),
    ],
)
def test_processes_share_what_the_nodes_have(nodes, layout, each):
    assert layout.reservation(nodes, None) == each
    assert layout.reservation(nodes, 3) == (3, each[1])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-m m.gguf --replicas 0", "above 0"),
        ("-m m.gguf --gpus 1.5", "a fraction below 1"),
        ("--stages 2", "required arguments"),
        ("-hf a/b --colour", "--colour"),
        ("-m m.gguf --stages 2 --cache-dir x", "do not work with stages"),
    ],
)
def test_mistakes_are_named_before_ray_starts(flags, cause, tmp_path):
    command = [sys.executable, "-m", "llamero.cluster", "serve", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert done.returncode in (1, 2) and cause in done.stderr and "Traceback" not in done.stderr

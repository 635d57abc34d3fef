"""Two stages on two nodes, against one process."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import llamero.gguf
import pytest
from service import ALONE, CLUSTER, ROOT, SMOL, Service, eventually, replicas, stages


def hybrid():
    command = [sys.executable, ROOT / "bench/make_models.py", "hybrid-q4_k_m"]
    return "-m", subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def replies(service):
    """Six at once. They share a prefix, and the longest takes several passes."""

    def reply(number):
        prompt = [1000 + at * 37 % 901 for at in range(40)] + [
            2000 + number * at % 707 for at in range(1 + 60 * number)
        ]
        body = {"prompt": prompt, "n_predict": 24, "temperature": 0, "ignore_eos": True, "n_probs": 3}
        scores = service.json("/completion", body)["completion_probabilities"]
        assert len(scores) == 24
        return scores

    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(reply, range(6)))


def raylet(process):
    return next(parent for parent in process.parents() if parent.name() == "raylet").pid


@pytest.mark.parametrize("model", [lambda: SMOL, hybrid], ids=["dense", "hybrid"])
def test_two_stages_give_the_tokens_of_one_process_and_hold_half_each(two_nodes, model):
    flags = model()
    with Service(ALONE, *flags) as alone:
        expected = replies(alone)
        whole = alone.json("/v1/models")["data"][0]["meta"]["size"] / 2**20
    with Service(CLUSTER, *flags, "--address", two_nodes, "--stages", 2) as service:
        assert replies(service) == expected
        assert len({raylet(process) for process in replicas() + stages()}) == 2
        pattern = r"blocks \d+ to \d+ are here, with ([\d.]+) MiB"
        eventually(lambda: len(re.findall(pattern, service.log())) == 2)
        sizes = [float(size) for size in re.findall(pattern, service.log())]

    # Both models tie their head to their embedding, so each end needs that matrix. The blocks are held once.
    if flags == SMOL:
        tied = 49152 * 576 * 34 / 32 / 2**20
    else:
        tied = llamero.gguf.File(flags[1]).tensors["token_embd.weight"].size_bytes / 2**20
    shares = [(size - tied) / (whole - tied) for size in sizes]
    print(f"weights: {sizes} MiB of {whole:.1f}, of which {tied:.1f} are tied")
    assert all(0.44 < share < 0.56 for share in shares) and sum(shares) < 1.02

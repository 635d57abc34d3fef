"""The `llamero` command, through a script like the one that an installer writes."""

import signal
import subprocess
import sys

import llamero
import numpy as np
import pytest
from support import BOUND, FAMILIES, HUGE_CONTEXT, PATIENCE, expected, finish

MODEL = FAMILIES / "qwen2"


@pytest.fixture
def command(tmp_path):
    script = tmp_path / "llamero"
    script.write_text(f"#!{sys.executable}\nimport sys\nfrom llamero._command import main\nsys.exit(main())\n")
    script.chmod(0o755)
    return script


def run(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=PATIENCE, check=False)


def test_it_computes_and_warns(command, tmp_path):
    ids, rows = expected("qwen2")
    (tmp_path / "ids").write_text(" ".join(map(str, ids)))
    flags = ["--ids", tmp_path / "ids", "-o", tmp_path / "out.npy", "-ctk", "f32", "-ctv", "f32", "-ngl", 0, "-c", 600]
    done = run(command, "logits", "-m", MODEL, *flags)
    assert done.returncode == 0 and "warning: the context of 600 tokens" in done.stderr
    assert np.abs(np.load(tmp_path / "out.npy") - rows).max() < BOUND


def test_exit_statuses(command):
    assert run(command, "--version").stdout == f"llamero {llamero.__version__}\n"
    assert run(command, "--no-such-flag").returncode == 2
    done = run(command, "inspect", "absent.gguf")
    assert (done.returncode, done.stderr[:18]) == (1, "error: absent.gguf")


def test_ctrl_c_winds_a_reply_down(command):
    words = [command, "run", "-m", MODEL, "-p", "t5", "--ignore-eos", "-ngl", "0", "-c", str(HUGE_CONTEXT)]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    status, _, errors = finish(process)
    assert status == 130 and "eval time" in errors and "Traceback" not in errors


def test_links_answer_to_their_names_and_start_themselves_again(command, tmp_path):
    assert run(command, "link", tmp_path / "links").returncode == 0
    link = tmp_path / "links/llama-bench"
    assert link.resolve() == command.resolve()
    for start in [[link], [command, "bench"]]:
        done = run(*start, "offload", "-m", MODEL, "--layers", 0, "-n", 2, "-r", 1, "-c", 512)
        assert done.returncode == 0, done.stderr


def test_it_starts_without_numpy():
    assert run(sys.executable, "-c", "import sys, llamero._command; print('numpy' in sys.modules)").stdout == "False\n"

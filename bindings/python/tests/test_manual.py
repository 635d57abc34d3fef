"""The examples of docs/python.md run in order, and print what their comments say."""

import re

from support import ROOT


def test_the_examples_print_what_they_say(capsys, monkeypatch, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(examples) >= 7
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples:
        exec(example, names)
        claims = re.findall(r"print\(.*\)  # (.*)", example)
        assert claims and capsys.readouterr().out.splitlines() == claims

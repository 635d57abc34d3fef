"""Loading, tokens, logits, embeddings and replies."""

import asyncio
import json
import re

import llamero
import numpy as np
import pytest
import tokenizers
from support import BOUND, ENDLESS, EXACT, FAMILIES, SMOL, expected

QUESTION = "What is the capital of France?"


@pytest.mark.parametrize("family", ["qwen2", "gemma3", "qwen35", "mixtral"])
def test_logits_and_greedy_choices_are_those_of_transformers(family):
    ids, rows = expected(family)
    model = llamero.Model(FAMILIES / family, context=128, batch_size=32, **EXACT)
    logits = model.logits(np.array(ids))
    assert (logits.dtype, logits.shape, logits.flags.writeable) == (np.float32, rows.shape, True)
    assert np.abs(logits - rows).max() < BOUND
    replies = [model.generate(ids[:length], max_tokens=1, temperature=0) for length in range(1, 100, 9)]
    assert [reply.result().tokens[0] for reply in replies] == list(rows[0:99:9].argmax(axis=1))


def test_an_adapter_changes_the_logits():
    (ids, rows), folder = expected("qwen3moe"), FAMILIES / "qwen3moe"
    adapted = np.frombuffer((folder / "adapted.st").read_bytes()[-rows.nbytes :], np.float32).reshape(rows.shape)
    model = llamero.Model(folder, adapters=[(folder / "lora.gguf", 0.6)], **EXACT)
    assert np.abs(model.logits(ids) - adapted).max() < BOUND


def test_embeddings_are_those_of_transformers():
    ids, rows = expected("bert")
    model = llamero.Model(FAMILIES / "bert", **EXACT)
    # Its vocabulary has the first and last of the ids as CLS and SEP.
    text = " ".join(f"t{token}" for token in ids[1:-1])
    assert np.abs(model.embed(text, pooling="none", normalize=False) - rows).max() < BOUND
    for pooling, direction in [("mean", rows.mean(axis=0)), ("first", rows[0]), ("last", rows[-1])]:
        matrix = model.embed(["t9 t8 t7", text, ids], pooling=pooling)
        assert matrix.shape == (3, 32)
        assert np.abs(matrix[1:] - direction / np.linalg.norm(direction)).max() < 1e-4
        assert np.array_equal(asyncio.run(model.embed_async([ids], pooling=pooling))[0], matrix[2])
    with pytest.raises(llamero.UnsupportedError, match="cannot generate"):
        model.generate("t9").result()


def test_tokens_are_those_of_the_tokenizers_package(smol):
    oracle = tokenizers.Tokenizer.from_file(str(llamero.download(SMOL) / "tokenizer.json"))
    text = "Grüße, 世界! 1234 🙂\n  done"
    assert smol.tokenize(text) == oracle.encode(text).ids
    assert smol.detokenize(oracle.encode(text).ids) == text
    assert smol.tokenize("<|im_end|>", parse_special=True) == [oracle.token_to_id("<|im_end|>")]
    assert oracle.token_to_id("<|im_end|>") not in smol.tokenize("<|im_end|>")
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    spelled = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert smol.tokenize_chat(turns) == oracle.encode(spelled).ids


def test_info_agrees_with_the_configuration(smol):
    config, info = json.loads((llamero.download(SMOL) / "config.json").read_text()), smol.info
    assert (info.architecture, info.vocabulary_size) == (config["model_type"], config["vocab_size"])
    assert (info.trained_context, info.total_layers) == (config["max_position_embeddings"], 31)
    assert (info.gpu_layers, info.devices, info.has_chat_template) == (0, [], True)


def test_a_chat_streams_and_its_next_turn_reuses_it(smol):
    messages = [{"role": "user", "content": QUESTION}]
    reply = smol.chat(messages, temperature=0, max_tokens=100)
    pieces, first = list(reply), reply.result()
    assert "Paris" in first.text and len(pieces) > 1 and all(pieces)
    assert "".join(pieces) == first.text == smol.detokenize(first.tokens)
    assert (first.finish_reason, first.prompt_tokens) == ("end_of_turn", len(smol.tokenize_chat(messages)))
    assert first.generation_seconds > 0

    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "And of Italy?"}]
    second = smol.chat(messages, temperature=0, max_tokens=20).result()
    assert "Rome" in second.text
    assert second.reused_tokens == first.prompt_tokens + len(first.tokens) - 1

    stopped = smol.chat(QUESTION, temperature=0, stop=["never said", "Par"]).result()
    assert (stopped.text, stopped.finish_reason, stopped.stop) == (first.text.split("Par")[0], "stop", "Par")


def test_replies_keep_to_their_form(smol):
    schema = {
        "type": "object",
        "properties": {"capital": {"enum": ["Paris", "Rome"]}, "is_large": {"type": "boolean"}},
        "required": ["capital", "is_large"],
        "additionalProperties": False,
    }
    forms = [{"json_schema": schema}, {"json_schema": json.dumps(schema)}, {"regex": r"[0-9]{3}-[A-F]{2}"}]
    forms.append({"gbnf": 'root ::= "<" ("yes" | "no") ">"'})
    replies = [smol.chat(QUESTION, temperature=0, max_tokens=60, **form) for form in forms]
    from_dict, from_text, digits, answer = (reply.result().text for reply in replies)
    assert from_dict == from_text
    assert {key: type(value) for key, value in json.loads(from_dict).items()} == {"capital": str, "is_large": bool}
    assert re.fullmatch(r"[0-9]{3}-[A-F]{2}", digits) and answer in ("<yes>", "<no>")


def test_sampling_options_take_effect(tiny):
    def tokens(**options):
        return tiny.generate([5, 6], max_tokens=30, ignore_end=True, **{"temperature": 5, **options}).result().tokens

    first = tiny.generate([5, 6], max_tokens=30, ignore_end=True, temperature=5).result()
    assert tokens(seed=first.seed) == first.tokens != tokens(seed=first.seed ^ 1)
    greedy = tokens(temperature=0)
    assert tokens(top_k=1) == tokens(top_p=0) == tokens(min_p=1) == greedy
    assert tokens(logit_bias={7: 1000}) == [7] * 30
    assert len(set(tokens(temperature=0, presence_penalty=1000))) == 30


def test_a_full_context_ends_a_reply():
    model = llamero.Model(FAMILIES / "qwen2", context=32, **EXACT)
    done = model.generate([5] * 30, **ENDLESS).result()
    assert (done.finish_reason, len(done.tokens)) == ("context_full", 3)
    with pytest.raises(llamero.ContextFullError, match="33 tokens"):
        model.generate([5] * 33)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: llamero.Model("absent/model.gguf"), FileNotFoundError, "model.gguf"),
        (lambda _: llamero.Model(__file__), llamero.InvalidModelError, "test_model.py"),
        (lambda _: llamero.Model(FAMILIES / "qwen2", contxt=5), TypeError, "contxt"),
        (lambda _: llamero.Model(FAMILIES / "qwen2", gpu_layers="most"), ValueError, "gpu_layers"),
        (lambda _: llamero.Model(FAMILIES / "qwen2", devices="TPU0"), llamero.InvalidInputError, "TPU0"),
        (lambda model: model.generate([]), llamero.InvalidInputError, "empty"),
        (lambda model: model.generate(b"\5"), TypeError, "bytes"),
        (lambda model: model.generate(range(2**62)), MemoryError, "do not fit"),
        (lambda model: model.generate([40]), llamero.InvalidInputError, "token 40"),
        (lambda model: model.generate([5], max_tokens=-1), llamero.InvalidInputError, "max_tokens cannot be -1"),
        (lambda model: model.generate([5], temperature="hot"), TypeError, "temperature"),
        (lambda model: model.generate([5], top_p=7), llamero.InvalidInputError, "top.p"),
        (lambda model: model.generate([5], regex="a", gbnf="b"), llamero.InvalidInputError, "only one"),
        (lambda model: model.generate([5], json_schema="{"), llamero.InvalidInputError, "not JSON"),
        (lambda model: model.chat("Hi"), llamero.UnsupportedError, "no chat template"),
        (lambda model: model.chat([{"role": "user"}]), llamero.InvalidInputError, "a role and a content"),
        (lambda model: model.embed([[5]], pooling="max"), llamero.InvalidInputError, "mean, first"),
        (lambda model: model.logits([]), llamero.InvalidInputError, "no token"),
    ],
)
def test_a_mistake_is_named_and_does_no_harm(tiny, call, error, message):
    with pytest.raises(error, match=message):
        call(tiny)
    assert len(tiny.generate([5], max_tokens=2, **ENDLESS).result().tokens) == 2


def test_a_closed_model_refuses_calls_but_finishes_its_replies(tiny):
    reply = tiny.generate([5], max_tokens=300, **ENDLESS)
    tiny.close()
    with pytest.raises(llamero.InvalidInputError, match="closed"):
        tiny.generate([5])
    assert len(reply.result().tokens) == 300


def test_warnings_are_logged(caplog):
    llamero.Model(FAMILIES / "qwen2", **EXACT).session(context=600, max_sequences=1)
    [record] = caplog.records
    assert (record.name, record.levelname) == ("llamero", "WARNING")
    assert "600 tokens is longer than the 512" in record.getMessage()

"""Sessions, against the logits of `transformers`."""

import llamero
import numpy as np
import pytest
from support import BOUND, ENDLESS, EXACT, FAMILIES, expected


@pytest.mark.parametrize("family", ["qwen2", "qwen35"])
def test_forks_rewinds_and_restores_go_on_alike(family, tmp_path):
    ids, rows = expected(family)
    model = llamero.Model(FAMILIES / family, context=256, batch_size=16, **EXACT)
    session = model.session()
    assert session.evaluate(ids[:10], "none").shape == (0, 40)
    last = session.evaluate(ids[10:60])
    assert last.shape == (1, 40) and np.abs(last - rows[59]).max() < BOUND
    session.checkpoint()
    state, fork = session.save(), session.fork()
    session.save_file(tmp_path / "saved")
    assert state.tokens == llamero.State.open(tmp_path / "saved").tokens == ids[:60]

    rest = session.evaluate(ids[60:], "all")
    assert np.abs(rest - rows[60:]).max() < BOUND
    assert (session.tokens, fork.tokens) == (ids, ids[:60])
    assert session.rewind(60) == 60
    from_memory, from_file = model.session(), model.session()
    from_memory.restore(state)
    from_file.restore(tmp_path / "saved")
    for other in [session, fork, from_memory, from_file]:
        assert np.array_equal(other.evaluate(ids[60:], "all"), rest)


def test_a_reply_reuses_the_session_and_equals_the_models(tiny):
    session, options = tiny.session(context=128), {"max_tokens": 20, **ENDLESS}
    session.evaluate([5, 6, 7], "none")
    reply = session.generate([5, 6, 7, 8], **options)
    # This waits its turn behind the reply, which nobody has read.
    held, done, shared = session.tokens, reply.result(), tiny.generate([5, 6, 7, 8], **options).result()
    assert (done.tokens, done.text, done.finish_reason) == (shared.tokens, shared.text, "length")
    assert (done.reused_tokens, held) == (3, [5, 6, 7, 8, *done.tokens[:-1]])

    refused = session.generate([99])
    for _ in range(2):
        with pytest.raises(llamero.InvalidInputError, match="token 99"):
            refused.result()
    assert session.tokens == held


def test_closing_or_dropping_a_fork_frees_its_place(tiny):
    session = tiny.session(context=64, max_sequences=2)
    with session.fork() as fork, pytest.raises(llamero.InvalidInputError, match="no more than 2"):
        session.fork()
    with pytest.raises(llamero.InvalidInputError, match="closed"):
        fork.evaluate([5])
    for _ in range(3):
        assert session.fork().context == 64


def test_a_wrong_state_changes_nothing(tiny, tmp_path):
    session, other = tiny.session(context=64), llamero.Model(FAMILIES / "qwen3", **EXACT).session()
    session.evaluate([5, 6])
    other.evaluate([7])
    with pytest.raises(llamero.InvalidStateError, match="another model"):
        session.restore(other.save())
    with pytest.raises(llamero.NotFoundError):
        session.restore(tmp_path / "absent")
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(llamero.Error, match="not a llamero state"):
        session.save_file(tmp_path / "notes")
    assert (session.tokens, (tmp_path / "notes").read_text()) == ([5, 6], "mine")

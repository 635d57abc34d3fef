"""Threads, asyncio, Ctrl-C, forks and exit."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ENDLESS, PATIENCE, child, finish

PROMPTS = [[5, 6], [7], [8, 9, 10], [11, 12]]
SHORT = {"max_tokens": 50, **ENDLESS}


def from_threads(model):
    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        return list(pool.map(lambda prompt: model.generate(prompt, **SHORT).result(), PROMPTS))


def from_tasks(model):
    async def read(prompt):
        reply = model.generate(prompt, **SHORT)
        pieces = [piece async for piece in reply]
        done = await reply
        assert "".join(pieces) == done.text
        return done

    async def read_all():
        return await asyncio.wait_for(asyncio.gather(*map(read, PROMPTS)), PATIENCE)

    return asyncio.run(read_all())


@pytest.mark.parametrize("ask", [from_threads, from_tasks])
def test_concurrent_replies_share_batches_and_equal_the_lone_ones(tiny, ask):
    with tiny.generate([4], **ENDLESS) as long:
        together = ask(tiny)
    long, stats = long.result(), tiny.stats()
    # The long reply got a token in every batch, so the others added none.
    assert (long.finish_reason, stats.batches) == ("cancelled", len(long.tokens))
    assert stats.generated_tokens == len(long.tokens) + 4 * 50

    alone = [tiny.session(context=64).generate(prompt, **SHORT).result() for prompt in PROMPTS]
    assert [(done.tokens, done.text) for done in together] == [(done.tokens, done.text) for done in alone]
    assert len({done.text for done in alone}) > 1


def test_a_cancelled_task_and_a_dropped_reply_stop_their_work(tiny):
    async def give_up(reply):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(reply, 0.05)
        return await reply

    assert asyncio.run(give_up(tiny.generate([5], **ENDLESS))).finish_reason == "cancelled"
    tiny.generate([5], **ENDLESS)
    tiny.generate([6], **SHORT).result()
    assert (tiny.stats().running, tiny.stats().queued) == (0, 0)


def test_one_object_serves_several_threads_and_tasks(tiny):
    session, options = tiny.session(context=1024), {"max_tokens": 400, **ENDLESS}
    whole = tiny.generate([5], **options).result().text

    async def await_twice(reply):
        async def wait():
            return (await reply).text

        return await asyncio.wait_for(asyncio.gather(wait(), wait()), PATIENCE)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda token: session.evaluate([token] * 2), list(range(40)) * 5))
        held = session.tokens
        assert held[::2] == held[1::2] and sorted(held) == sorted(list(range(40)) * 10)
        for source in [tiny, session]:
            assert sorted("".join(pool.map("".join, [source.generate([5], **options)] * 4))) == sorted(whole)
            assert asyncio.run(await_twice(source.generate([5], **options))) == [whole, whole]


@pytest.mark.parametrize(
    ("call", "waits_in"),
    [
        ("model.generate([5], **ENDLESS).result()", "__next__"),
        ("session.generate([5], **ENDLESS).result()", "__next__"),
        ("session.evaluate([5] * 250_000)", "evaluate"),
        ("model.embed([[5] * 250_000])", "embed"),
        ("asyncio.run(model.embed_async([[5] * 250_000]))", "select"),
    ],
)
def test_ctrl_c_ends_a_call_that_has_released_the_gil(call, waits_in):
    process = child(f"""
        def watch():
            while sys._current_frames()[threading.main_thread().ident].f_code.co_name != {waits_in!r}:
                time.sleep(0.01)
            print("busy", flush=True)

        session = model.session()
        threading.Thread(target=watch).start()
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted", len(session.tokens) < 250_000)
        print(len(model.generate([5], max_tokens=3, **ENDLESS).result().tokens), model.stats().running)
    """)
    assert process.stdout.readline() == "busy\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == (0, "interrupted True\n3 0\n", "")


def test_the_interpreter_exits_while_work_goes_on():
    process = child("""
        async def start(reply):
            await anext(reply)

        replies = [model.generate([5], **ENDLESS), model.session().generate([5], **ENDLESS)]
        for reply in replies:
            asyncio.run(start(reply))
        for source in [model, model.session()]:
            reply = source.generate([6], **ENDLESS)
            threading.Thread(target=reply.result, daemon=True).start()
        next(replies[0])
        sys.exit(7)
    """)
    assert finish(process) == (7, "", "")


def test_a_forked_child_is_told_to_load_its_own_model():
    process = child("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        reply, session = model.generate([5], **ENDLESS), model.session()
        if os.fork() == 0:
            for call in [lambda: model.generate([5]), reply.result, session.fork]:
                try:
                    call()
                except llamero.InvalidInputError as error:
                    print("before a fork" in str(error))
            sys.exit(3)
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert finish(process) == (3, "True\n" * 3, "")

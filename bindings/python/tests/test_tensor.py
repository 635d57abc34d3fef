"""The tensor API, against NumPy in float64."""

import math
from concurrent.futures import ThreadPoolExecutor

import gguf
import llamero
import numpy as np
import pytest
from llamero.tensor import Backend
from numpy.lib.stride_tricks import sliding_window_view

CPU = Backend(threads=2)


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32).astype(np.float64)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def standardized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def check(result, wanted):
    values = CPU.compute(result)
    assert result.shape == values.shape == np.shape(wanted)
    np.testing.assert_allclose(values, wanted, rtol=2e-5, atol=2e-5)


UNARY = {
    **{name: getattr(np, name) for name in "abs sign square sqrt exp log sin cos tanh floor ceil round trunc".split()},
    "neg": np.negative,
    "step": lambda x: x > 0,
    "sigmoid": sigmoid,
    "hard_sigmoid": lambda x: np.clip((x + 3) / 6, 0, 1),
    "hard_swish": lambda x: x * np.clip((x + 3) / 6, 0, 1),
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu_erf": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_quick": lambda x: x * sigmoid(1.702 * x),
}


@pytest.mark.parametrize("op", UNARY)
def test_unary(op):
    x = np.abs(random(3, 17)) if op in ("sqrt", "log") else 2 * random(3, 17)
    check(CPU.tensor(x).unary(op), UNARY[op](x))


# Each has an op on a (2, 3, 8) tensor and a (8,) one, and the same in NumPy.
OPS = {
    "arithmetic": (lambda x, v: (v + x) * x - x / v, lambda x, v: (v + x) * x - x / v),
    "scale": (lambda x, v: x.scale(2, 0.5).clamp(-1, 2), lambda x, v: np.clip(2 * x + 0.5, -1, 2)),
    "leaky_relu": (lambda x, v: x.leaky_relu(0.1), lambda x, v: np.where(x > 0, x, 0.1 * x)),
    "gated": (lambda x, v: x.gated("silu", x + v), lambda x, v: x * sigmoid(x) * (x + v)),
    "causal_mask": (lambda x, v: x.causal_mask(2), lambda x, v: np.where(np.tri(3, 8, 2), x, -np.inf)),
    "layer_norm": (lambda x, v: x.layer_norm(), lambda x, v: standardized(x)),
    "rms_norm": (lambda x, v: x.rms_norm(v, 0.1), lambda x, v: v * x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1)),
    "l2_norm": (lambda x, v: x.l2_norm(), lambda x, v: x / np.linalg.norm(x, axis=-1, keepdims=True)),
    "group_norm": (lambda x, v: x.group_norm(2), lambda x, v: standardized(x.reshape(2, 24)).reshape(x.shape)),
    "softmax": (lambda x, v: x.softmax(0.5, v), lambda x, v: softmax(0.5 * x + v)),
    "sum": (lambda x, v: x.reduce("sum"), lambda x, v: x.sum()),
    "max": (lambda x, v: x.reduce("max"), lambda x, v: x.max()),
    "mean_rows": (lambda x, v: x.reduce_rows("mean"), lambda x, v: x.mean(-1, keepdims=True)),
    "argsort": (lambda x, v: x.argsort(), lambda x, v: x.argsort()),
    "descending": (lambda x, v: x.argsort(descending=True), lambda x, v: (-x).argsort()),
    "top_k": (lambda x, v: x.top_k(3), lambda x, v: (-x).argsort()[..., :3]),
    "argmax": (lambda x, v: x.argmax(), lambda x, v: x.argmax(-1)),
    "linear": (lambda x, v: x.slice(1, 0, 2).linear(x), lambda x, v: x[:, :2] @ x.swapaxes(1, 2)),
    "cast": (lambda x, v: x.cast("f16"), lambda x, v: x.astype(np.float16)),
    "concat": (lambda x, v: x.concat(x + v, 1), lambda x, v: np.concatenate([x, x + v], 1)),
    "repeat": (lambda x, v: v.repeat((3, 16)), lambda x, v: np.tile(v, (3, 2))),
    "pad": (lambda x, v: x.pad(-2, 1, 2), lambda x, v: np.pad(x, [(0, 0), (1, 2), (0, 0)])),
    "reshape": (lambda x, v: x.reshape((1, 4, 12, 1)), lambda x, v: x.reshape(1, 4, 12, 1)),
    "swapaxes": (lambda x, v: x.swapaxes(0, -1).contiguous(), lambda x, v: x.swapaxes(0, -1)),
    "slice": (lambda x, v: x.slice(0, 1, 2).slice(-1, 2, 5), lambda x, v: x[1:2, :, 2:5]),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    (ours, numpys), x, v = OPS[name], random(2, 3, 8), random(8)
    check(ours(CPU.tensor(x), CPU.tensor(v)), numpys(x, v))


def test_rows_rope_and_attention():
    table, q, k, v = random(5, 4), random(4, 3, 8), random(2, 5, 8), random(2, 5, 6)
    check(CPU.tensor(table).get_rows(CPU.tensor([4, 0, 4])), table[[4, 0, 4]])

    positions = np.array([0, 1, 7, 30])
    turn = np.exp(1j * positions[:, None, None] * 100.0 ** (-np.arange(4) / 4))
    halves, pairs = (q[..., :4] + 1j * q[..., 4:]) * turn, (q[..., ::2] + 1j * q[..., 1::2]) * turn
    check(CPU.tensor(q).rope(CPU.tensor(positions), 8, base=100), np.concatenate([halves.real, halves.imag], -1))
    check(CPU.tensor(q).rope(CPU.tensor(positions), 8, "adjacent", 100), np.ascontiguousarray(pairs).view(np.float64))

    mask = np.where(np.tri(3, 5, 2), 0, -np.inf)
    wanted = softmax(0.3 * q @ k.repeat(2, 0).swapaxes(1, 2) + mask) @ v.repeat(2, 0)
    check(CPU.tensor(q).attention(CPU.tensor(k), CPU.tensor(v), 0.3, CPU.tensor(mask)), wanted.swapaxes(0, 1))


def test_windows():
    image, kernel = random(2, 3, 7, 9), random(4, 3, 2, 3)
    windows = sliding_window_view(np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)]), (2, 3), (2, 3))[:, :, ::2, ::2]
    x = CPU.tensor(image)
    check(x.conv_2d(CPU.tensor(kernel), stride=2, padding=1), np.einsum("nchwyx,fcyx->nfhw", windows, kernel))
    check(x.pool_2d("mean", (2, 3), stride=2, padding=1), windows.mean((-1, -2)))
    check(x.pool_2d("max", (2, 3)), sliding_window_view(image, (2, 3), (2, 3)).max((-1, -2)))
    spread = sliding_window_view(image[:, :, 0], 5, 2)[..., ::2]
    line = CPU.tensor(image[:, :, 0]).conv_1d(CPU.tensor(kernel[:, :, 0]), dilation=2)
    check(line, np.einsum("nclk,fck->nfl", spread, kernel[:, :, 0]))


def test_quantized_weights_are_those_of_the_gguf_package():
    values, kind = random(16, 64).astype(np.float32), gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(values, kind)
    decoded, ours = gguf.dequantize(blocks, kind), CPU.tensor(values, "q8_0")
    assert (ours.dtype, ours.tobytes()) == ("q8_0", blocks.tobytes())
    assert np.array_equal(ours.numpy(), decoded)
    # Rounding these to eight bits loses nothing.
    x = 127 * np.eye(64)
    for weight in [CPU.weight(values, "q8_0"), CPU.weight_from_bytes(blocks.tobytes(), "q8_0", (16, 64))]:
        check(CPU.tensor(x).linear(weight), x @ decoded.T)


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64", "i8", "i16", "i32", "i64"])
def test_values_come_back_whatever_their_layout(dtype):
    values = np.arange(24, dtype=">i2").reshape(2, 3, 4).T[::2]
    back = CPU.tensor(values, dtype).numpy()
    assert np.array_equal(back, values) and back.dtype == np.dtype(f"{dtype[0]}{int(dtype[1:]) // 8}")


def test_plans_run_again_and_from_several_threads():
    weight = random(5, 8)

    def work(seed):
        x = CPU.tensor(np.zeros((3, 8)))
        y = x.linear(CPU.weight(weight))
        plan = CPU.plan(y, y.argmax())
        for turn in range(20):
            values = random(seed, turn + 1, 3, 8)[0, 0]
            x.set(values)
            product, best = plan.run()
            np.testing.assert_allclose(product, values @ weight.T, atol=2e-5)
            assert np.array_equal(best, (values @ weight.T).argmax(-1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [1, 2, 3]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: Backend("TPU"), "no device is named"),
        (lambda x: CPU.tensor(np.zeros((1,) * 5)), "dimensions"),
        (lambda x: CPU.tensor(np.zeros((2, 0))), "dimension"),
        (lambda x: CPU.tensor([1 << 40]), "do not fit in i32"),
        (lambda x: CPU.tensor(["a"]), "real numbers"),
        (lambda x: CPU.tensor(np.zeros((32, 3)), "q4_0"), "multiple of 32"),
        (lambda x: CPU.tensor([1], "q9"), "q9"),
        (lambda x: CPU.weight_from_bytes(b"abc", "f32", (1,)), "4 bytes, not 3"),
        (lambda x: x.set(np.zeros((3, 2))), r"\[2, 3\], not \[3, 2\]"),
        (lambda x: x.linear(CPU.tensor([1.0, 2.0])), "tensor"),
        (lambda x: x.slice(2, 0, 1), "no axis 2"),
        (lambda x: x.slice(-3, 0, 1), "no axis -3"),
        (lambda x: x.unary("cube"), "gelu_quick"),
        (lambda x: (x + x).numpy(), "has no memory"),
        (lambda x: CPU.compute(x.get_rows(CPU.tensor([2]))), "row|index"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(llamero.InvalidInputError, match=message):
        call(CPU.tensor(np.ones((2, 3))))


def test_every_device_computes(caplog):
    devices = llamero.devices()
    assert (devices[-1].name, devices[-1].kind) == ("CPU", "cpu")
    x, weight = random(3, 32), random(5, 32)
    for device in devices:
        backend = Backend(device.name)
        product = backend.compute(backend.tensor(x).linear(backend.weight(weight)))
        np.testing.assert_allclose(product, x @ weight.T, atol=1e-4, err_msg=device.name)

        caplog.clear()
        for _ in range(2):
            np.testing.assert_allclose(backend.compute(backend.tensor(x).softmax()), softmax(x), atol=1e-6)
        assert caplog.text.count("run on the CPU") == (device.kind != "cpu")

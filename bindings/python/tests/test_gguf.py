"""Reading files that the `gguf` package wrote."""

import gguf
import llamero
import numpy as np
import pytest
from llamero.gguf import File, TensorInfo

Kind = gguf.GGMLQuantizationType
VALUES = np.random.default_rng(1).standard_normal((2, 3, 64)).astype(np.float32)
PLAIN = {"f32": VALUES, "f16": VALUES[0].astype(np.float16), "i32": np.arange(-2, 3, dtype=np.int32)[None]}
BLOCKS = {kind: gguf.quantize(VALUES, kind) for kind in [Kind.BF16, Kind.Q4_0, Kind.Q5_1, Kind.Q8_0]}


@pytest.fixture
def path(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "modèle.gguf", "unheard-of")
    writer.add_uint64("large", 2**64 - 1)
    writer.add_int8("negative", -3)
    writer.add_float32("ratio", 0.25)
    writer.add_bool("flag", True)
    writer.add_array("words", ["é", ""])
    for name, values in PLAIN.items():
        writer.add_tensor(name, values)
    for kind, blocks in BLOCKS.items():
        writer.add_tensor(kind.name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tmp_path / "modèle.gguf"


def test_metadata_keeps_its_order_and_types(path):
    wanted = {"general.architecture": "unheard-of", "large": 2**64 - 1, "negative": -3, "ratio": 0.25, "flag": True}
    assert repr(File(path).metadata) == repr({**wanted, "words": ["é", ""]})


def test_tensors_have_numpys_shapes_and_values(path):
    file = File(path)
    assert list(file.tensors) == [*PLAIN, *(kind.name for kind in BLOCKS)]
    for name, values in PLAIN.items():
        assert file.tensors[name] == TensorInfo(dtype=name, shape=values.shape, size_bytes=values.nbytes)
        assert file.read(name).dtype == values.dtype and np.array_equal(file.read(name), values)
    for kind, blocks in BLOCKS.items():
        expected = TensorInfo(dtype=kind.name.lower(), shape=VALUES.shape, size_bytes=blocks.nbytes)
        assert file.tensors[kind.name] == expected
        assert file.read_bytes(kind.name) == blocks.tobytes()
        assert np.array_equal(file.read(kind.name), gguf.dequantize(blocks, kind))


def test_an_absent_tensor_and_a_cut_file_are_errors(path):
    with pytest.raises(KeyError, match="absent"):
        File(path).read("absent")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(llamero.InvalidModelError, match="modèle.gguf"):
        File(path)

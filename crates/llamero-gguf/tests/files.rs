//! Reading and writing, against files made by PyPI's `gguf` (see `scripts/fixtures/gguf_files.py`).

#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

use llamero_gguf::{Array, Gguf, Metadata, TensorInfo, Value, Writer};
use llamero_quant::{DType, SharedBytes};
use tempfile::{TempDir, tempdir};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn shard(number: usize) -> String {
    format!("split-{number:05}-of-00003.gguf")
}

fn expected_metadata() -> Metadata {
    let mut metadata = Metadata::new();
    metadata.insert("general.architecture", "test");
    metadata.insert("general.alignment", 64_u32);
    metadata.insert("u8", 200_u8);
    metadata.insert("i8", -100_i8);
    metadata.insert("u16", 60_000_u16);
    metadata.insert("i16", -30_000_i16);
    metadata.insert("u32", 4_000_000_000_u32);
    metadata.insert("i32", 7_i32);
    metadata.insert("u64", 1_u64 << 40);
    metadata.insert("i64", -1_i64 << 40);
    metadata.insert("f32", 0.25_f32);
    metadata.insert("f64", 0.1_f64);
    metadata.insert("bool", true);
    metadata.insert("strings", vec!["", "é", "模型"]);
    metadata.insert("integers", vec![3, 1, 2]);
    metadata.insert("floats", vec![0.5_f32, -1.5]);
    metadata.insert("nested", Array::Array(vec![vec![1].into(), vec![2, 3].into()]));
    metadata
}

fn expected_tensors() -> Vec<(TensorInfo, Vec<u8>)> {
    let count_up = |info: TensorInfo| {
        let values: Vec<_> = (0..info.shape.iter().product()).map(|i: usize| i as f32).collect();
        (info.clone(), info.encode(&values).unwrap())
    };
    vec![
        count_up(TensorInfo::new("vector", DType::F32, [5])),
        count_up(TensorInfo::new("cube", DType::F16, [4, 3, 2])),
        count_up(TensorInfo::new("blocks", DType::Q8_0, [32, 2])),
    ]
}

fn contents(model: &Gguf) -> Vec<(TensorInfo, Vec<u8>)> {
    model.tensors.iter().map(|(info, data)| (info.clone(), data.read().unwrap().to_vec())).collect()
}

fn open_bytes(bytes: &[u8]) -> Result<Gguf, String> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("modèle 1.gguf");
    fs::write(&path, bytes).unwrap();
    Gguf::open(&path, false).map_err(|error| error.to_string())
}

/// The fixture, with `new` written `skip` bytes after the first `marker`.
fn patched(marker: &str, skip: usize, new: &[u8]) -> Vec<u8> {
    let mut bytes = fs::read(fixture("values.gguf")).unwrap();
    let start = bytes.windows(marker.len()).position(|window| window == marker.as_bytes()).unwrap() + skip;
    bytes[start..start + new.len()].copy_from_slice(new);
    bytes
}

#[track_caller]
fn assert_fails<T, E: ToString>(result: Result<T, E>, words: &str) {
    let message = result.err().expect(words).to_string();
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}

#[test]
fn reads_every_value_type_and_a_custom_alignment() {
    for mmap in [true, false] {
        let model = Gguf::open(&fixture("values.gguf"), mmap).unwrap();
        assert!(model.metadata.iter().eq(expected_metadata().iter()));
        assert_eq!(contents(&model), expected_tensors());
        assert_eq!(model.tensors[0].1.read().unwrap().is_mapped(), mmap);
    }
}

#[test]
fn reads_version_2() {
    assert_eq!(contents(&open_bytes(&patched("GGUF", 4, &[2])).unwrap()), expected_tensors());
}

#[test]
fn released_bytes_outlive_the_model() {
    let bytes: SharedBytes = Gguf::open(&fixture("values.gguf"), true).unwrap().tensors[1].1.read().unwrap();
    bytes.release();
    assert_eq!(*bytes, expected_tensors()[1].1);
}

#[test]
fn getters_convert_widths_and_name_the_key() {
    let metadata = expected_metadata();
    assert_eq!(metadata.required::<usize>("i32").unwrap(), 7);
    assert_eq!(metadata.required::<u64>("u8").unwrap(), 200);
    assert_eq!(metadata.required::<f32>("f64").unwrap(), 0.1);
    assert_eq!(metadata.required::<Vec<usize>>("integers").unwrap(), [3, 1, 2]);
    assert_eq!(metadata.required::<&[String]>("strings").unwrap(), ["", "é", "模型"]);
    assert_eq!(metadata.optional::<bool>("absent").unwrap(), None);
    assert_eq!(metadata.per_layer("i32", 2).unwrap(), Some(vec![7, 7]));
    assert_eq!(metadata.per_layer("integers", 3).unwrap(), Some(vec![3, 1, 2]));
    assert_eq!(Value::from(5_usize), Value::U32(5));
    assert_fails(metadata.required::<&str>("absent"), "has no absent");
    assert_fails(metadata.optional::<usize>("i8"), "i8 should be a non-negative integer, but is the i8 -100");
    assert_fails(metadata.optional::<u32>("u64"), "u64 should be");
    assert_fails(metadata.per_layer("integers", 4), "each of 4 layers, but is a list of 3");
    assert_fails(metadata.per_layer("i32", usize::MAX), "layers");
}

#[test]
fn says_what_a_wrong_file_is() {
    let cases: [(&[u8], &str); 9] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (b"tjgg\x03\0\0\0", "old GGML"),
        (b"lmgg\0\x7d\0\0", "old GGML"),
        (b"", "empty"),
        (b"just some text", "not a GGUF file"),
        (b"GGUF\x01\0\0\0", "version 1"),
        (b"GGUF\x04\0\0\0", "version 4"),
        (b"GGUF\0\0\0\x03", "big-endian"),
    ];
    for (bytes, words) in cases {
        assert_fails(open_bytes(bytes), words);
    }
    assert_fails(Gguf::open(&fixture(""), true), "directory");
    assert_fails(Gguf::open(&fixture("absent.gguf"), true), "absent.gguf");
}

#[test]
fn names_what_is_damaged() {
    // After "vector" come its rank at 6, its extent at 10, its type at 18 and its offset at 22.
    let cases = [
        (patched("vector", 18, &[15]), "tensor vector has type Q8_K"),
        (patched("vector", 18, &[99]), "tensor vector has type number 99"),
        (patched("vector", 18, &[8]), "vector cannot have the shape [5] as q8_0"),
        (patched("vector", 10, &[0xff; 8]), "vector cannot have the shape"),
        (patched("vector", 6, &[5]), "vector has 5 dimensions"),
        (patched("vector", 22, &[32]), "vector is not aligned to 64"),
        (patched("vector", 22, &[64]), "overlaps"),
        (patched("vector", 0, b"blocks"), "tensor blocks appears twice"),
        (patched("vector", 0, b"\x1b[2J..\x09"), "tensor \\u{1b}[2J.. has 9 dimensions"),
        (patched("i16", 0, b"u16"), "key u16 appears twice"),
        (patched("alignment", 13, &[0]), "general.alignment is 0"),
        (patched("strings", 15, &[0xff; 8]), "header claims"),
        (patched("GGUF", 8, &(1_u64 << 60).to_le_bytes()), "claims 1152921504606846976 tensors"),
        (patched("GGUF", 16, &[1, 0, 0x10]), "claims 1048577 metadata keys"),
    ];
    for (bytes, words) in cases {
        assert_fails(open_bytes(&bytes), words);
    }
}

#[test]
fn deeply_nested_arrays_are_refused() {
    let mut metadata = Metadata::new();
    metadata.insert("deep", (0..100).fold(Array::from(vec![1]), |inner, _| Array::Array(vec![inner])));
    let folder = tempdir().unwrap();
    let path = folder.path().join("deep.gguf");
    Writer::create(&path, &metadata, &[]).unwrap().finish().unwrap();
    assert_fails(Gguf::open(&path, true), "nested too deeply");
}

#[test]
fn every_truncation_is_reported() {
    let bytes = fs::read(fixture("values.gguf")).unwrap();
    let last_padding = 128 - 68;
    for len in 1..bytes.len() - last_padding {
        assert_fails(open_bytes(&bytes[..len]), "truncated");
    }
}

#[test]
fn any_changed_byte_gives_an_error_or_readable_tensors() {
    let original = fs::read(fixture("values.gguf")).unwrap();
    for (index, flip) in (0..original.len()).flat_map(|index| [(index, 0x01), (index, 0xff)]) {
        let mut bytes = original.clone();
        bytes[index] ^= flip;
        match open_bytes(&bytes) {
            Ok(model) => assert!(contents(&model).iter().all(|(info, data)| data.len() == info.byte_len())),
            Err(message) => assert!(!message.contains(char::is_control), "{message:?}"),
        }
    }
}

#[test]
fn any_shard_opens_the_whole_model() {
    for number in 1..=3 {
        let model = Gguf::open(&fixture(&shard(number)), true).unwrap();
        assert_eq!(contents(&model), expected_tensors());
        assert!(model.metadata.iter().map(|(key, _)| key).eq(["general.architecture"]));
    }
}

#[test]
fn missing_renamed_and_misplaced_shards_are_named() {
    let folder = tempdir().unwrap();
    let copy = |number, name: &str| fs::copy(fixture(&shard(number)), folder.path().join(name)).unwrap();
    let open = |name: &str| Gguf::open(&folder.path().join(name), false);
    copy(1, &shard(1));
    copy(3, &shard(3));
    assert_fails(open(&shard(3)), "split-00002-of-00003.gguf: shard 2 of 3 is missing");
    copy(3, &shard(2));
    assert_fails(open(&shard(1)), "not shard 2 of 3");
    copy(1, "renamed.gguf");
    assert_fails(open("renamed.gguf"), "must end in -00001-of-00003.gguf");
}

#[test]
fn a_vast_count_of_shards_is_refused() {
    let (folder, mut metadata) = (tempdir().unwrap(), Metadata::new());
    metadata.insert("split.no", 0_u16);
    metadata.insert("split.count", 1_u64 << 60);
    let path = folder.path().join(format!("a-00001-of-{}.gguf", 1_u64 << 60));
    Writer::create(&path, &metadata, &[]).unwrap().finish().unwrap();
    assert!(Gguf::files(&path).unwrap_err().to_string().contains("split.count"));
}

fn start_writing() -> (TempDir, PathBuf, Writer) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.gguf");
    fs::write(&path, "before").unwrap();
    let infos: Vec<_> = expected_tensors().into_iter().map(|(info, _)| info).collect();
    let writer = Writer::create(&path, &expected_metadata(), &infos).unwrap();
    (folder, path, writer)
}

#[test]
fn writes_the_oracles_bytes_from_pieces_of_any_size() {
    let data: Vec<_> = expected_tensors().into_iter().flat_map(|(_, data)| data).collect();
    for piece_len in [1, 7, data.len()] {
        let (_folder, path, mut writer) = start_writing();
        data.chunks(piece_len).for_each(|piece| writer.append(piece).unwrap());
        writer.finish().unwrap();
        assert_eq!(fs::read(path).unwrap(), fs::read(fixture("values.gguf")).unwrap());
    }
}

#[test]
fn a_failed_write_changes_nothing() {
    let (folder, path, mut writer) = start_writing();
    writer.append(&[0; 30]).unwrap();
    assert_fails(writer.finish(), "less data");
    let short = (TensorInfo::new("short", DType::F32, [2]), vec![0; 4]);
    assert_fails(llamero_gguf::write(&path, &Metadata::new(), &[short]), "short takes 8 bytes, not 4");
    assert_eq!(fs::read(path).unwrap(), b"before");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

    let (_folder, _, mut writer) = start_writing();
    assert_fails(writer.append(&[0; 1000]), "more data");
}

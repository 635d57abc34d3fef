//! The codecs against the ecosystem's own. `scripts/fixtures/quant.py` writes the fixtures.

#![cfg(test)]

use std::path::Path;

use llamero_quant::DType::{self, *};
use llamero_quant::Error;

const EXACTLY_ENCODED: [DType; 7] = [F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0];
const FITTED: [DType; 5] = [Q4K, Q5K, Q6K, IQ4NL, IQ4XS];

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name.to_lowercase()))
        .unwrap()
}

fn inputs() -> Vec<f32> {
    fixture("values.f32").as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// Both helpers work at an odd address and over stale content.
fn encode(dtype: DType, values: &[f32]) -> Vec<u8> {
    let mut bytes = vec![0xff; 1 + dtype.row_bytes(values.len()).unwrap()];
    dtype.encode(values, &mut bytes[1..]).unwrap();
    bytes.split_off(1)
}

fn decode(dtype: DType, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![f32::NAN; bytes.len() / dtype.block_bytes() * dtype.block_len()];
    dtype.decode(&[&[0], bytes].concat()[1..], &mut values).unwrap();
    values
}

#[test]
fn decoding_gives_the_oracles_bits() {
    for dtype in DType::ALL.iter().copied().filter(|dtype| dtype.is_quantized()).chain([F16, BF16]) {
        let values = decode(dtype, &fixture(&format!("{dtype}.blocks")));
        let bits: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        assert!(bits == fixture(&format!("{dtype}.decoded")), "{dtype}");
    }
}

#[test]
fn encoding_gives_the_oracles_bytes() {
    for dtype in EXACTLY_ENCODED {
        assert!(encode(dtype, &inputs()) == fixture(&format!("{dtype}.encoded")), "{dtype}");
    }
}

#[test]
fn fitting_encoders_are_as_accurate_as_ggmls() {
    let inputs = inputs();
    for dtype in FITTED {
        let ours = decode(dtype, &encode(dtype, &inputs));
        let theirs = decode(dtype, &fixture(&format!("{dtype}.encoded")));
        for (kind, range) in [("normal", 0..2048), ("heavy-tailed", 2048..3072), ("zero", 3328..3584)] {
            let error =
                |values: &[f32]| range.clone().map(|i| (values[i] - inputs[i]).powi(2)).sum::<f32>().sqrt();
            let (ours, theirs) = (error(&ours), error(&theirs));
            assert!(ours <= theirs * 1.02, "{dtype}, {kind} values: {ours} against {theirs}");
        }
    }
}

#[test]
fn wide_and_integer_types_are_little_endian() {
    let cases: [(DType, &[u8]); 6] = [
        (F32, &[0, 0, 0x40, 0xc0]),
        (F64, &[0, 0, 0, 0, 0, 0, 0x08, 0xc0]),
        (I8, &[0xfd]),
        (I16, &[0xfd, 0xff]),
        (I32, &[0xfd, 0xff, 0xff, 0xff]),
        (I64, &[0xfd, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff]),
    ];
    for (dtype, bytes) in cases {
        assert_eq!(encode(dtype, &[-3.0]), bytes, "{dtype}");
        assert_eq!(decode(dtype, bytes), [-3.0], "{dtype}");
    }
    assert_eq!(encode(I8, &[2.6, 1e9, -1e9]), [3, 0x7f, 0x80]);
}

#[test]
fn importance_moves_the_error_to_the_values_that_matter_less() {
    let values = &inputs()[..512];
    let importance = Vec::from_iter((0..values.len()).map(|i| if i % 8 == 3 { 500.0 } else { 1.0 }));
    for dtype in [Q4_0, Q4_1, Q5_0, Q5_1, Q4K, Q5K, Q6K, IQ4NL, IQ4XS] {
        let cost = |bytes: &[u8]| {
            let misses = decode(dtype, bytes).into_iter().zip(values).map(|(a, b)| (a - b).powi(2));
            misses.zip(&importance).map(|(miss, weight)| miss * weight).sum::<f32>()
        };
        let plain = encode(dtype, values);
        let mut guided = plain.clone();
        dtype.encode_weighted(values, &importance, &mut guided).unwrap();
        assert!(cost(&guided) < 0.8 * cost(&plain), "{dtype}: {} and {}", cost(&guided), cost(&plain));
        dtype.encode_weighted(values, &[0.0; 512], &mut guided).unwrap();
        assert!(cost(&guided) < 2.0 * cost(&plain), "{dtype} without any importance");
        assert!(dtype.encode_weighted(values, &importance[..256], &mut guided).is_err());
    }
}

#[test]
fn an_extreme_value_harms_only_its_own_block() {
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.can_encode()) {
        let clean = &inputs()[..512];
        for extreme in [f32::NAN, f32::INFINITY, f32::MIN, f32::MAX, 1e-45] {
            for count in [1, 256] {
                let mut values = clean.to_vec();
                values[..count].fill(extreme);
                let second_half = dtype.row_bytes(256).unwrap()..;
                assert!(encode(dtype, &values)[second_half] == encode(dtype, &clean[256..]), "{dtype}");
            }
        }
    }
}

#[test]
fn numbers_names_and_sizes_are_ggmls() {
    let mut supported = 0;
    for line in String::from_utf8(fixture("types.txt")).unwrap().lines() {
        let [id, name, len, bytes] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let id = id.parse().unwrap();
        assert_eq!(DType::ggml_name(id).map(str::to_uppercase).as_deref(), Some(name));
        assert_eq!(DType::from_ggml_id(id), name.parse().ok());
        if let Some(dtype) = DType::from_ggml_id(id) {
            assert_eq!(
                (dtype.block_len(), dtype.block_bytes()),
                (len.parse().unwrap(), bytes.parse().unwrap())
            );
            supported += 1;
        }
    }
    assert_eq!(supported, DType::ALL.len());
    assert_eq!(Q4K.to_string(), "q4_K");
}

#[test]
fn a_type_without_an_encoder_is_named() {
    let error = IQ2XS.encode(&[0.0; 256], &mut [0; 74]).unwrap_err();
    assert_eq!(error, Error::NoEncoder(IQ2XS));
    assert!(error.to_string().contains("iq2_xs") && !IQ2XS.can_encode());
}

#[test]
fn partial_blocks_and_overflow_are_refused() {
    assert_eq!(Q4_0.row_bytes(33), None);
    assert_eq!(F32.row_bytes(usize::MAX), None);
    assert_eq!(
        Q4_0.decode(&[0; 17], &mut [0.0; 32]),
        Err(Error::Length { dtype: Q4_0, values: 32, bytes: 17 })
    );
    assert_eq!(
        Q8_0.encode(&[0.0; 33], &mut [0; 34]),
        Err(Error::Length { dtype: Q8_0, values: 33, bytes: 34 })
    );
}

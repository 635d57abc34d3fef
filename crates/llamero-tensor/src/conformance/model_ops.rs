//! Cases for the ops that models use, alone and in the runs that back ends fuse.

use super::Suite;
use crate::{Binary, DType, ErrorKind, RopeStyle, Unary};

pub(super) fn run(suite: &mut Suite) {
    for dtype in super::weight_types() {
        matmul(suite, dtype);
        rows(suite, dtype);
    }
    elementwise(suite);
    layers(suite);
    rope(suite);
}

fn matmul(suite: &mut Suite, dtype: DType) {
    let block = dtype.block_len();
    for (k, m, n) in
        [(1, 1, 1), (250, 33, 2), (500, 64, 3), (250, 17, 4), (250, 70, 7), (2300, 40, 1), (2300, 9, 37)]
    {
        let k = usize::next_multiple_of(k, block);
        suite.check(format_args!("matmul {dtype} weight {k}x{m}, {n} tokens"), |f| {
            f.weight(dtype, &[k, m])?.matmul(&f.eight_bit(&[k, n])?)
        });
    }
    suite.check(format_args!("matmul {dtype}, batched and broadcast"), |f| {
        f.random_as(dtype, &[256, 19, 2, 1])?.matmul(&f.eight_bit(&[256, 5, 4, 2])?)
    });
    suite.check(format_args!("matmul {dtype}, views"), |f| {
        // With one block in a row, its scale alone would set the row's error, and the bound is the same for all.
        let matrix = f.weight(dtype, &[1024, 20])?.slice(0, 256..1024)?.slice(1, 3..20)?;
        matrix.matmul(&f.eight_bit(&[1024, 26])?.slice(0, 0..768)?)
    });
    // Ordinary weights leave the top bit of a scale's exponent clear.
    for n in [1, 13].into_iter().filter(|_| dtype.is_quantized()) {
        suite.check(format_args!("matmul {dtype}, large weights, {n} tokens"), |f| {
            f.large_weight(dtype, &[256, 17])?.matmul(&f.eight_bit(&[256, n])?)
        });
    }
    // Rounding to eight bits errs by 1/254 of the largest value, or 0.4% of the result's root mean square.
    suite.check_within(format_args!("matmul {dtype}, arbitrary activations"), 0.03, |f| {
        f.weight(dtype, &[512, 32])?.matmul(&f.random(&[512, 5])?)
    });
}

fn rows(suite: &mut Suite, dtype: DType) {
    suite.check_within(format_args!("get_rows {dtype} weight"), 0.0, |f| {
        f.weight(dtype, &[512, 37])?.get_rows(&f.indices(37, &[50])?)
    });
    suite.check_within(format_args!("get_rows {dtype}, batched"), 0.0, |f| {
        f.random_as(dtype, &[256, 5, 3, 2])?.get_rows(&f.indices(5, &[4, 3, 2])?)
    });
    for bad in [-1, 9] {
        suite.check_refused(format_args!("get_rows {dtype}, row {bad} of 9"), ErrorKind::OutOfRange, |f| {
            f.weight(dtype, &[256, 9])?.get_rows(&f.values(&[1, bad], &[2])?)
        });
    }
    if !dtype.can_encode() {
        suite.check_within(format_args!("cast {dtype} to f32"), 0.0, |f| {
            f.random_as(dtype, &[256, 3])?.cast(DType::F32)
        });
        suite.check_refused(format_args!("cast to {dtype}"), ErrorKind::Invalid, |f| {
            f.random(&[256, 3])?.cast(dtype)
        });
        suite.check_refused(format_args!("set_rows {dtype}"), ErrorKind::Invalid, |f| {
            f.zeros(dtype, &[256, 9])?.set_rows(&f.random(&[256, 1])?, &f.values(&[1], &[1])?)
        });
        return;
    }
    suite.check_within(format_args!("set_rows {dtype}"), 0.0, |f| {
        let rows = f.random(&[256, 3, 5])?.permute([0, 2, 1, 3])?;
        f.random_as(dtype, &[256, 9, 3])?.set_rows(&rows, &f.values(&[7, 0, 3, 7, 8], &[5])?)
    });
    suite.check_within(format_args!("cast {dtype} and back"), 0.0, |f| {
        f.random(&[256, 3])?.cast(dtype)?.cast(DType::F32)
    });
    for bad in [-1, 9] {
        suite.check_refused(format_args!("set_rows {dtype}, row {bad} of 9"), ErrorKind::OutOfRange, |f| {
            f.zeros(dtype, &[256, 9])?.set_rows(&f.random(&[256, 2])?, &f.values(&[1, bad], &[2])?)
        });
    }
}

fn elementwise(suite: &mut Suite) {
    for op in [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div] {
        for other in [[70, 6, 2, 2], [70, 1, 1, 1], [1, 6, 1, 2], [7, 3, 2, 1], [140, 6, 2, 2]] {
            suite.check(format_args!("{op:?} with {other:?}"), |f| {
                f.random(&[70, 6, 2, 2])?.binary(op, &f.random(&other)?)
            });
        }
        suite.check(format_args!("{op:?} in place, on a transposed view"), |f| {
            let view = f.random(&[20, 9])?.slice(0, 3..12)?;
            Ok(view.transpose()?.binary_in_place(op, &view)?.base())
        });
    }
    suite.check("add, long rows", |f| f.random(&[70_001, 2])?.add(&f.random(&[70_001])?));
    suite.check("copy into a view", |f| {
        let target = f.random_as(DType::F16, &[10, 8])?.slice(0, 2..8)?;
        Ok(f.random(&[4, 12])?.transpose()?.copy_into(&target)?.base())
    });
    suite.check("swiglu", |f| {
        f.random(&[301, 5])?.mul(&f.values(&[50.0f32], &[1])?)?.gated(Unary::Silu, &f.random(&[301, 5])?)
    });
    for width in [1, 7, 576] {
        suite.check(format_args!("rms_norm {width}"), |f| f.random(&[width, 3, 2])?.rms_norm(None, 1e-2));
        suite.check(format_args!("rms_norm {width}, weighted"), |f| {
            f.random(&[width, 70])?.rms_norm(Some(&f.weight(DType::F32, &[width])?), 1e-5)
        });
    }
}

fn layers(suite: &mut Suite) {
    for tokens in [1, 5, 40] {
        suite.check(format_args!("projections of mixed types, {tokens} tokens"), |f| {
            let x = f.eight_bit(&[256, tokens])?;
            let mut project = |dtype| f.weight(dtype, &[256, 40])?.matmul(&x);
            let (q, k, v) = (project(DType::Q4K)?, project(DType::Q8_0)?, project(DType::F16)?);
            q.sub(&k)?.sub(&v)
        });
        suite.check(format_args!("gate and up of mixed types, {tokens} tokens"), |f| {
            let x = f.eight_bit(&[256, tokens])?;
            let gate = f.weight(DType::Q6K, &[256, 70])?.matmul(&x)?;
            gate.gated(Unary::Silu, &f.weight(DType::Q4_0, &[256, 70])?.matmul(&x)?)
        });
        suite.check(format_args!("feed-forward layer, {tokens} tokens"), |f| {
            let x = f.random(&[96, tokens])?;
            let normed = x.rms_norm(Some(&f.weight(DType::F32, &[96])?), 1e-5)?;
            let gate = f.weight(DType::F32, &[96, 130])?.matmul(&normed)?;
            let hidden = gate.gated(Unary::Silu, &f.weight(DType::BF16, &[96, 130])?.matmul(&normed)?)?;
            f.weight(DType::F16, &[130, 96])?.matmul(&hidden)?.add(&x)
        });
        suite.check(format_args!("a norm that a later op reads too, {tokens} tokens"), |f| {
            let normed = f.random(&[64, tokens])?.rms_norm(None, 1e-5)?;
            let projected = f.weight(DType::F16, &[64, 64])?.matmul(&normed)?;
            projected.add(&f.random(&[64])?)?.mul(&normed)?.add(&projected)
        });
    }
}

fn rope(suite: &mut Suite) {
    for style in [RopeStyle::Adjacent, RopeStyle::Halves] {
        for (width, pairs) in [(64, 32), (80, 10)] {
            suite.check(format_args!("rope {style:?}, {pairs} pairs of {width}"), |f| {
                let frequencies: Vec<_> =
                    (0..pairs).map(|i| 1e4f32.powf(-(i as f32) / pairs as f32)).collect();
                let table = f.indices(100_000, &[9])?.rope_table(&f.values(&frequencies, &[pairs])?, 1.1)?;
                f.random(&[width, 3, 9])?.rope(&table, style)
            });
        }
    }
}

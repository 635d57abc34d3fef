//! Cases for the general ops.

use super::{F32_TOLERANCE, Fixture, Suite};
use crate::{Binary, DType, Pooling, Reduction, Result, RopeStyle, Sliding, SortOrder, Tensor, Unary};

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
const PLAIN: [DType; 8] =
    [DType::F32, DType::F16, DType::BF16, DType::F64, DType::I8, DType::I16, DType::I32, DType::I64];
/// Row lengths on both sides of common vector and chunk sizes.
const WIDTHS: [usize; 5] = [1, 7, 32, 301, 4099];
const INFINITY: f32 = f32::INFINITY;
const SPECIAL: [f32; 12] = [f32::NAN, INFINITY, -INFINITY, 0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, -1.0, 3.0];
const UNARY: [Unary; 28] = [
    Unary::Silu,
    Unary::Affine { scale: -1.5, bias: 0.25 },
    Unary::Clamp { min: -0.5, max: 1.0 },
    Unary::Abs,
    Unary::Neg,
    Unary::Sign,
    Unary::Step,
    Unary::Square,
    Unary::Sqrt,
    Unary::Exp,
    Unary::Log,
    Unary::Sin,
    Unary::Cos,
    Unary::Tanh,
    Unary::Floor,
    Unary::Ceil,
    Unary::Round,
    Unary::Trunc,
    Unary::Sigmoid,
    Unary::HardSigmoid,
    Unary::HardSwish,
    Unary::Relu,
    Unary::LeakyRelu { slope: 0.1 },
    Unary::Elu,
    Unary::Softplus,
    Unary::Gelu,
    Unary::GeluErf,
    Unary::GeluQuick,
];

pub(super) fn run(suite: &mut Suite) {
    functions(suite);
    for dtype in FLOATS {
        elementwise(suite, dtype);
        products(suite, dtype);
    }
    casts(suite);
    rows(suite);
    ranks(suite);
    arrangements(suite);
    attention(suite);
    windows(suite);
}

/// The error allowed in a result of `dtype`: one step of that type, at four times the root mean square.
fn tolerance(dtype: DType) -> f32 {
    match dtype {
        DType::F16 => 4.0 / 1024.0,
        DType::BF16 => 4.0 / 128.0,
        _ => F32_TOLERANCE,
    }
}

/// A view of `shape` with gaps along every dimension, the first included.
fn scattered(f: &mut Fixture, dtype: DType, [n0, n1, n2, n3]: [usize; 4]) -> Result<Tensor> {
    f.random_as(dtype, &[n1 + 1, n0, n3, n2])?.slice(0, 1..n1 + 1)?.permute([1, 0, 3, 2])
}

/// A view of `shape` whose rows are dense, but apart and off any vector's alignment.
fn inset(f: &mut Fixture, dtype: DType, [n0, n1, n2, n3]: [usize; 4]) -> Result<Tensor> {
    f.random_as(dtype, &[n0 + 3, n1, n2, n3])?.slice(0, 1..n0 + 1)
}

/// Rows of 37 values: one with each special value somewhere in it, then one full of each.
fn special_rows(f: &mut Fixture) -> Result<Tensor> {
    let mut values: Vec<_> = (0..37 * SPECIAL.len()).map(|_| f.rng.f32() * 4.0 - 2.0).collect();
    values.chunks_mut(37).zip(SPECIAL).for_each(|(row, special)| row[f.rng.usize(..37)] = special);
    values.extend(SPECIAL.into_iter().flat_map(|special| [special; 37]));
    f.values(&values, &[37, 2 * SPECIAL.len()])
}

fn functions(suite: &mut Suite) {
    for op in UNARY {
        suite.check(format_args!("{op:?}"), |f| f.random(&[301, 3, 2])?.scale(2.0)?.unary(op));
        suite.check(format_args!("{op:?} of special values"), |f| special_rows(f)?.unary(op));
        suite
            .check(format_args!("{op:?} as a gate"), |f| f.random(&[45, 3])?.gated(op, &f.random(&[45, 3])?));
    }
    for op in [Unary::Sin, Unary::Cos, Unary::Tanh, Unary::Sigmoid, Unary::Softplus, Unary::Elu, Unary::Gelu]
    {
        suite.check(format_args!("{op:?} of large values"), |f| f.random(&[99])?.scale(1024.0)?.unary(op));
    }
}

fn elementwise(suite: &mut Suite, dtype: DType) {
    let mut check = |name: &str, build: &dyn Fn(&mut Fixture) -> Result<Tensor>| {
        suite.check_within(format_args!("{name}, {dtype}"), tolerance(dtype), build);
    };
    check("tanh of long rows", &|f| f.random_as(dtype, &[70_001, 2])?.unary(Unary::Tanh));
    check("sigmoid of a view", &|f| scattered(f, dtype, [19, 5, 3, 2])?.unary(Unary::Sigmoid));
    check("scale in place, in a view", &|f| {
        Ok(scattered(f, dtype, [19, 5, 3, 2])?.in_place(|x| x.scale(-0.7))?.base())
    });
    check("softmax in place, in a view", &|f| {
        Ok(inset(f, dtype, [19, 5, 3, 2])?.in_place(|x| x.softmax(1.0, None))?.base())
    });
    check("add with mixed types", &|f| {
        f.random_as(dtype, &[33, 4])?.add(&inset(f, DType::F16, [11, 2, 1, 1])?)
    });
    check("arithmetic on a view that repeats a value along each row", &|f| {
        let repeating = f.random_as(dtype, &[5])?.view(&[5, 9], &[0], 0)?.transpose()?;
        f.random(&[9, 5])?.binary_in_place(Binary::Add, &repeating)?.gated(Unary::Tanh, &repeating)
    });
    check("gated halves", &|f| f.random_as(dtype, &[70, 3, 2])?.gated_halves(Unary::Step, false));
    check("gated halves, swapped", &|f| {
        scattered(f, dtype, [70, 3, 2, 1])?.gated_halves(Unary::Sigmoid, true)
    });
    for past in [0, 3, 1100, usize::MAX] {
        check(&format!("causal mask after {past}"), &|f| {
            f.random_as(dtype, &[1105, 9, 2])?.causal_mask(past, -INFINITY)
        });
    }
    check("causal mask in place, in a view", &|f| {
        Ok(scattered(f, dtype, [7, 9, 2, 2])?.in_place(|x| x.causal_mask(1, 0.0))?.base())
    });
}

fn products(suite: &mut Suite, dtype: DType) {
    suite.check(format_args!("outer product of vectors, {dtype}"), |f| {
        f.random_as(dtype, &[37])?.outer_product(&f.random(&[21])?)
    });
    suite.check(format_args!("outer product, batched, {dtype}"), |f| {
        inset(f, dtype, [37, 5, 2, 1])?.outer_product(&scattered(f, dtype, [21, 5, 4, 3])?)
    });
}

fn casts(suite: &mut Suite) {
    // Too long for an f32 or an f64, just off a tie of a narrower type, or out of a type's range.
    let whole =
        [i64::MAX, i64::MIN, (1 << 53) + 1, (1 << 60) + (1 << 36) + 1, (1 << 24) + 1, -32_769, 2049, -7];
    let real = [0.1, -2.7, 1.0 + 0.5f64.powi(11) + 1e-12, 16_777_217.5, 1e300, -1e-300, 65_519.0, f64::NAN];
    for (from, to) in PLAIN.into_iter().flat_map(|from| PLAIN.map(|to| (from, to))) {
        suite.check_exactly(format_args!("cast {from} to {to}"), |f| {
            let [whole, real] = [f.values(&whole, &[8])?.cast(from)?, f.values(&real, &[8])?.cast(from)?];
            whole.concat(&real, 0)?.cast(to)
        });
        suite.check_exactly(format_args!("cast a view of {from} to {to}"), |f| {
            scattered(f, from, [19, 3, 2, 2])?.cast(to)
        });
    }
    for to in [DType::Q8_0, DType::Q4_0, DType::F16, DType::I32] {
        suite.check_exactly(format_args!("cast a view of q8_0 to {to}"), |f| {
            f.random_as(DType::Q8_0, &[96, 3, 2])?.slice(0, 32..96)?.permute([0, 2, 1, 3])?.cast(to)
        });
    }
    suite.check_exactly("quantize a transposed view", |f| f.random(&[3, 64])?.transpose()?.cast(DType::Q8_0));
    suite.check_exactly("get_rows of i32", |f| {
        f.values(&[i32::MAX, 16_777_217, -3, i32::MIN], &[2, 2])?.get_rows(&f.indices(2, &[9])?)
    });
    for dtype in [DType::I8, DType::I32, DType::F64] {
        suite.check_exactly(format_args!("set_rows {dtype}"), |f| {
            f.zeros(dtype, &[9, 4])?.set_rows(&f.random(&[9, 2])?, &f.values(&[3, 1], &[2])?)
        });
    }
}

fn rows(suite: &mut Suite) {
    type Build = fn(&Tensor) -> Result<Tensor>;
    let ops: [(&str, Build); 7] = [
        ("layer_norm", |x| x.layer_norm(1e-3)),
        ("rms_norm", |x| x.rms_norm(None, 1e-3)),
        ("l2_norm", |x| x.l2_norm(1.5)),
        ("softmax", |x| x.softmax(1.7, None)),
        ("row sums", |x| x.reduce_rows(Reduction::Sum)),
        ("row means", |x| x.reduce_rows(Reduction::Mean)),
        ("row maxima", |x| x.reduce_rows(Reduction::Max)),
    ];
    for (name, op) in ops {
        for width in WIDTHS {
            suite.check(format_args!("{name} {width}"), |f| op(&inset(f, DType::F32, [width, 5, 3, 2])?));
        }
        for dtype in FLOATS {
            suite.check(format_args!("{name} of a view, {dtype}"), |f| {
                op(&scattered(f, dtype, [45, 3, 2, 2])?)
            });
        }
        suite.check(format_args!("{name} of special values"), |f| op(&special_rows(f)?));
    }
    // The mean of squares less the square of the mean loses this variance. The mean itself is good to 4e-6.
    suite.check("layer_norm far from zero", |f| {
        f.random(&[64, 4])?.add(&f.values(&[50f32], &[1])?)?.layer_norm(0.0)
    });
    suite.check("softmax of large scores", |f| f.random(&[64, 4])?.softmax(-128.0, None));
    for (dtype, shape) in
        [(DType::F32, [45, 5, 4, 2]), (DType::F16, [45, 8, 2, 1]), (DType::BF16, [45, 1, 1, 2])]
    {
        suite.check(format_args!("softmax with a {dtype} mask of {shape:?}"), |f| {
            let mask = f.random_as(dtype, &shape)?.causal_mask(20, -INFINITY)?;
            f.random(&[45, 5, 4, 2])?.softmax(0.3, Some(&mask))
        });
    }
    for groups in [1, 2, 4, 6, 32] {
        suite.check(format_args!("group_norm, {groups} groups"), |f| {
            inset(f, DType::F32, [5, 3, 10, 2])?.group_norm(groups, 1e-5)
        });
    }
    for op in [Reduction::Sum, Reduction::Mean, Reduction::Max] {
        for shape in [[1_000_003, 1, 1, 1], [7, 50, 3, 2]] {
            suite.check(format_args!("{op:?} of {shape:?}"), |f| {
                f.random(&shape)?.unary(Unary::Abs)?.reduce(op)
            });
        }
    }
}

fn ranks(suite: &mut Suite) {
    type Build = fn(&Tensor) -> Result<Tensor>;
    let ops: [(&str, Build); 4] = [
        ("argsort", |x| x.argsort(SortOrder::Ascending)),
        ("argsort, descending", |x| x.argsort(SortOrder::Descending)),
        ("top_k", |x| x.top_k(x.shape()[0].min(5))),
        ("argmax", Tensor::argmax),
    ];
    for (name, op) in ops {
        for width in WIDTHS {
            suite.check_exactly(format_args!("{name} {width}"), |f| {
                op(&inset(f, DType::F32, [width, 5, 3, 2])?)
            });
        }
        // So few bits make many ties.
        suite.check_exactly(format_args!("{name} with ties"), |f| {
            op(&scattered(f, DType::BF16, [999, 3, 2, 1])?)
        });
        suite.check_exactly(format_args!("{name} of special values"), |f| op(&special_rows(f)?));
        suite.check_exactly(format_args!("{name} of signed zeros and NaNs"), |f| {
            op(&f.values(&[-0.0, 0.0, -0.0, -1.0, 1.0, -f32::NAN, f32::NAN, -f32::NAN], &[4, 2])?)
        });
    }
}

fn arrangements(suite: &mut Suite) {
    for dtype in [DType::F32, DType::F16, DType::I8, DType::I64] {
        for dim in 0..4 {
            suite.check_exactly(format_args!("concat {dtype} along {dim}"), |f| {
                let mut other = [9, 4, 3, 2];
                other[dim] = 5;
                inset(f, dtype, [9, 4, 3, 2])?.concat(&scattered(f, dtype, other)?, dim)
            });
        }
        for (shape, tiled) in
            [([3, 2, 1, 2], [9, 4, 5, 4]), ([1, 1, 3, 1], [70, 2, 3, 1]), ([3, 2, 1, 1], [3, 2, 1, 1])]
        {
            suite.check_exactly(format_args!("repeat {dtype} {shape:?} to {tiled:?}"), |f| {
                scattered(f, dtype, shape)?.repeat(&tiled)
            });
        }
        suite.check_exactly(format_args!("pad {dtype}, in memory that was used before"), |f| {
            let x = f.random_as(dtype, &[40, 9, 5, 3])?.cast(dtype)?.slice(0, 1..8)?.cast(dtype)?;
            x.slice(0, 1..6)?.pad([2, 0, 1, 1], [3, 2, 0, 1])
        });
    }
    for dim in [0, 1] {
        suite.check_exactly(format_args!("concat q4_0 along {dim}"), |f| {
            f.weight(DType::Q4_0, &[64, 3])?.concat(&f.random_as(DType::Q4_0, &[64, 3])?, dim)
        });
    }
    suite.check_exactly("concat and pad long rows", |f| {
        f.random(&[1500, 9])?.concat(&f.random(&[1100, 9])?, 0)?.pad([1030, 1, 0, 0], [700, 0, 0, 0])
    });
    suite.check_exactly("transpose a large matrix", |f| f.random(&[70, 300])?.transpose()?.contiguous());
    suite.check_exactly("repeat q4_0", |f| f.weight(DType::Q4_0, &[64, 3])?.repeat(&[128, 6, 2]));
}

fn attention(suite: &mut Suite) {
    for style in [RopeStyle::Adjacent, RopeStyle::Halves] {
        suite.check(format_args!("rope in one call, {style:?}"), |f| {
            inset(f, DType::F32, [50, 3, 7, 2])?.rope_at(&f.indices(100_000, &[7])?, 38, style, 1e4)
        });
    }
    for (dtype, width) in [(DType::F32, 20), (DType::F16, 64), (DType::BF16, 33), (DType::Q8_0, 32)] {
        for masked in [false, true] {
            suite.check(format_args!("plain attention {dtype}, masked: {masked}"), |f| {
                let keys = f.random_as(dtype, &[width, 2, 45, 2])?.permute([0, 2, 1, 3])?;
                let values = f.random_as(dtype, &[2 * width, 45, 2, 2])?;
                let mask = f.random_as(DType::F16, &[45, 8])?.causal_mask(38, -INFINITY)?;
                f.eight_bit(&[width, 7, 6, 2])?.attention(&keys, &values, masked.then_some(&mask), 0.05)
            });
        }
    }
}

fn windows(suite: &mut Suite) {
    let slidings = [(1, 0, 1), (1, 1, 1), (2, 0, 1), (3, 2, 2), (1, 4, 1), (usize::MAX, 1, 3)]
        .map(|(stride, padding, dilation)| Sliding { stride, padding, dilation });
    for (index, sliding) in slidings.into_iter().enumerate() {
        let (both, dtype) = ([sliding, slidings[(index + 2) % slidings.len()]], FLOATS[index % 3]);
        suite.check(format_args!("conv_1d {dtype}, {sliding:?}"), |f| {
            inset(f, dtype, [41, 3, 2, 1])?.conv_1d(&scattered(f, dtype, [4, 3, 5, 1])?, sliding)
        });
        suite.check(format_args!("conv_2d {dtype}, {both:?}"), |f| {
            inset(f, DType::F32, [19, 11, 3, 2])?.conv_2d(&f.weight(dtype, &[3, 2, 3, 5])?, both)
        });
        for pooling in [Pooling::Max, Pooling::Mean, Pooling::MeanUnpadded] {
            suite.check(format_args!("pool_1d {pooling:?} {dtype}, {sliding:?}"), |f| {
                scattered(f, dtype, [41, 3, 2, 2])?.pool_1d(pooling, 4, sliding)
            });
            suite.check(format_args!("pool_2d {pooling:?}, {both:?}"), |f| {
                inset(f, DType::F32, [19, 11, 3, 2])?.pool_2d(pooling, [3, 2], both)
            });
        }
    }
    for pooling in [Pooling::Max, Pooling::Mean] {
        suite.check(format_args!("{pooling:?} pooling of special values"), |f| {
            special_rows(f)?.pool_1d(pooling, 3, Sliding::default())
        });
    }
}

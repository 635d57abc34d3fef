//! Cases for mixtures of experts.

use super::{Fixture, Suite};
use crate::{DType, ErrorKind, Result, Tensor, Unary};

pub(super) fn run(suite: &mut Suite) {
    super::weight_types().for_each(|dtype| products(suite, dtype));
    routes(suite);
    groups(suite);
    blends(suite);
    refusals(suite);
}

/// `used` different experts for each token.
fn choices(f: &mut Fixture, experts: usize, used: usize, tokens: usize) -> Result<Tensor> {
    let (mut all, mut chosen) = (Vec::from_iter(0..experts as i32), Vec::new());
    for _ in 0..tokens {
        f.rng.shuffle(&mut all);
        chosen.extend(&all[..used]);
    }
    f.values::<i32>(&chosen, &[used, tokens])
}

fn products(suite: &mut Suite, dtype: DType) {
    for (k, m, tokens, inputs) in [(500, 17, 1, 2), (250, 70, 3, 1), (250, 9, 37, 2)] {
        let k = usize::next_multiple_of(k, dtype.block_len());
        suite.check(format_args!("routed matmul {dtype} {k}x{m}, {tokens} tokens of {inputs} inputs"), |f| {
            let (experts, x) = (f.weight(dtype, &[k, m, 3])?, f.eight_bit(&[k, inputs, tokens])?);
            experts.routed_matmul(&x, &choices(f, 3, 2, tokens)?)
        });
    }
}

fn routes(suite: &mut Suite) {
    for dtype in [DType::F16, DType::Q4_0] {
        for (experts, used, tokens, m) in
            [(256, 8, 1, 5), (256, 8, 21, 5), (300, 8, 160, 5), (1, 1, 2, 64), (4, 3, 150, 67)]
        {
            for inputs in [1, used] {
                let name =
                    format!("routed matmul {dtype}, {used} of {experts}, {tokens} tokens of {inputs} inputs");
                suite.check(name, |f| {
                    let (matrices, x) =
                        (f.weight(dtype, &[32, m, experts])?, f.eight_bit(&[32, inputs, tokens])?);
                    matrices.routed_matmul(&x, &choices(f, experts, used, tokens)?)
                });
            }
        }
        suite.check(format_args!("routed matmul {dtype}, every choice the same"), |f| {
            let choices = f.values(&[1; 2 * 301], &[2, 301])?;
            f.weight(dtype, &[32, 9, 3])?.routed_matmul(&f.eight_bit(&[32, 2, 301])?, &choices)
        });
        suite.check(format_args!("routed matmul {dtype}, views"), |f| {
            let experts =
                f.weight(dtype, &[512, 20, 4])?.slice(0, 256..512)?.slice(1, 3..20)?.slice(2, 1..4)?;
            let x = f.eight_bit(&[512, 3, 7])?.slice(0, 0..256)?.slice(1, 1..3)?.slice(2, 2..7)?;
            experts.routed_matmul(&x, &choices(f, 3, 2, 5)?)
        });
    }
    suite.check("a copy of strided choices", |f| {
        let (experts, x) = (f.weight(DType::F16, &[32, 9, 3])?, f.eight_bit(&[32, 2, 5])?);
        experts.routed_matmul(&x, &choices(f, 3, 3, 5)?.slice(0, 1..3)?)
    });
}

fn groups(suite: &mut Suite) {
    for tokens in [1, 5, 40] {
        // Among thousands of products of two random K rows, one is so far above the root mean square that the bound
        // would be a few of its last bits.
        let types = match tokens {
            40 => [(DType::F16, DType::F16, Unary::Silu), (DType::F32, DType::BF16, Unary::Gelu)],
            _ => [(DType::Q4K, DType::Q4K, Unary::Silu), (DType::Q6K, DType::Q8_0, Unary::Gelu)],
        };
        for (gate, up, activation) in types {
            suite.check(format_args!("routed gate {gate} and up {up}, {tokens} tokens"), |f| {
                let k = gate.block_len().max(32);
                let (x, choices) = (f.eight_bit(&[k, 1, tokens])?, choices(f, 4, 2, tokens)?);
                let mut project = |dtype| f.weight(dtype, &[k, 35, 4])?.routed_matmul(&x, &choices);
                project(gate)?.gated(activation, &project(up)?)
            });
        }
        suite.check_each(format_args!("routed gate that is read again, {tokens} tokens"), |f| {
            let (x, choices) = (f.eight_bit(&[32, 1, tokens])?, choices(f, 4, 2, tokens)?);
            let gate = f.weight(DType::Q8_0, &[32, 70, 4])?.routed_matmul(&x, &choices)?;
            let up = f.weight(DType::F16, &[32, 70, 4])?.routed_matmul(&x, &choices)?;
            Ok([gate.gated(Unary::Silu, &up)?, gate])
        });
        suite.check(format_args!("routed gate and up with different choices, {tokens} tokens"), |f| {
            let (x, experts) = (f.random(&[32, 1, tokens])?, f.weight(DType::F32, &[32, 9, 4])?);
            let mut project = || experts.routed_matmul(&x, &choices(f, 4, 2, tokens)?);
            project()?.gated(Unary::Silu, &project()?)
        });
        suite.check(format_args!("routed layer with joined gate and up, and biases, {tokens} tokens"), |f| {
            let (x, scores) = (f.random(&[48, 1, tokens])?, f.random(&[6, tokens])?);
            let choices = choices(f, 6, 3, tokens)?;
            let biases = f.weight(DType::F32, &[140, 6])?.get_rows(&choices.reshape(&[3 * tokens])?)?;
            let both = f.weight(DType::F32, &[48, 140, 6])?.routed_matmul(&x, &choices)?;
            let hidden = both.add(&biases.reshape(&[140, 3, tokens])?)?.gated_halves(Unary::Silu, false)?;
            f.weight(DType::F16, &[70, 48, 6])?.routed_matmul(&hidden, &choices)?.blend(&scores, &choices)
        });
    }
}

fn blends(suite: &mut Suite) {
    for (width, used, experts, tokens) in [(1, 1, 1, 1), (2049, 8, 256, 1), (70, 4, 32, 45), (9, 40, 40, 2)] {
        suite.check(format_args!("blend {width} wide, {used} of {experts}, {tokens} tokens"), |f| {
            let (results, scores) = (f.random(&[width, used, tokens])?, f.random(&[experts, tokens])?);
            results.blend(&scores, &choices(f, experts, used, tokens)?)
        });
        suite.check_exactly(format_args!("choose {used} of {experts} experts, {tokens} tokens"), |f| {
            f.random(&[experts, tokens])?.top_k(used)
        });
    }
    suite.check("blend views, by scores whose exponentials overflow", |f| {
        let (results, scores) = (f.random(&[50, 5, 3])?, f.between(200.0..204.0, &[9, 3])?);
        results.slice(0, 3..40)?.slice(1, 1..4)?.blend(&scores.slice(0, 2..8)?, &choices(f, 6, 3, 3)?)
    });
}

fn refusals(suite: &mut Suite) {
    for bad in [-1, 3] {
        for tokens in [1, 40] {
            let choices = |f: &Fixture| {
                let mut choices = [0, 1].repeat(tokens);
                choices[tokens] = bad;
                f.values(&choices, &[2, tokens])
            };
            let name = format!("expert {bad} of 3, {tokens} tokens");
            suite.check_refused(format_args!("routed matmul, {name}"), ErrorKind::OutOfRange, |f| {
                f.weight(DType::Q8_0, &[32, 9, 3])?.routed_matmul(&f.random(&[32, 1, tokens])?, &choices(f)?)
            });
            suite.check_refused(format_args!("blend, {name}"), ErrorKind::OutOfRange, |f| {
                f.random(&[9, 2, tokens])?.blend(&f.random(&[3, tokens])?, &choices(f)?)
            });
        }
    }
}

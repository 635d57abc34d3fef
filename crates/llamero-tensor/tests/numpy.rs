//! The reference back end against NumPy. `scripts/fixtures/ops.py` writes the fixture.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use llamero_tensor::{
    Backend, Buffer, DType, DeltaInputs, Graph, PageTable, Pooling, Reduction, Reference, Result, RopeStyle,
    Scheduler, Scoring, Sliding, SlotTable, SortOrder, Tensor, Unary,
};

/// The array of this name in the fixture.
fn array(name: &str) -> Tensor {
    let lines = include_str!("fixtures/ops.txt").lines();
    let fields =
        lines.map(|line| line.split(' ').collect::<Vec<_>>()).find(|fields| fields[0] == name).unwrap();
    let shape: Vec<_> = fields[2].split(',').map(|n| n.parse().unwrap()).collect();
    let byte = |at| u8::from_str_radix(&fields[3][at..at + 2], 16).unwrap();
    let bytes: Vec<_> = (0..fields[3].len()).step_by(2).map(byte).collect();
    Tensor::in_buffer(&Buffer::from_vec(bytes), 0, fields[1].parse().unwrap(), &shape).unwrap()
}

/// Computes `result`, and returns it with the array `name`, whose type and shape it has.
fn compute(name: &str, result: Result<Tensor>) -> [Tensor; 2] {
    let (result, expected) = (result.unwrap(), array(name));
    assert_eq!((result.dtype(), result.shape()), (expected.dtype(), expected.shape()), "{name}");
    let reference: Arc<dyn Backend> = Arc::new(Reference::new());
    Scheduler::new([reference]).compute(&Graph::new([&result]).unwrap()).unwrap();
    [result, expected]
}

fn check_within(name: &str, absolute: f32, result: Result<Tensor>) {
    let [actual, expected] = compute(name, result).map(|tensor| tensor.to_f32().unwrap());
    for (at, (a, e)) in actual.into_iter().zip(expected).enumerate() {
        let close = e.is_finite() && (a - e).abs() <= absolute + e.abs() * f32::EPSILON;
        assert!(a == e || close || (a.is_nan() && e.is_nan()), "{name}: value {at} is {a}, not {e}");
    }
}

/// For one op: both sides round a double-precision result once.
fn check(name: &str, result: Result<Tensor>) {
    check_within(name, 1e-12, result);
}

/// For several ops, with values near 1 rounded to f32 between them.
fn check_composed(name: &str, result: Result<Tensor>) {
    check_within(name, 5e-7, result);
}

#[test]
fn functions() {
    for (name, op) in [
        ("silu", Unary::Silu),
        ("affine", Unary::Affine { scale: -1.5, bias: 0.25 }),
        ("clamp", Unary::Clamp { min: -0.5, max: 1.0 }),
        ("abs", Unary::Abs),
        ("neg", Unary::Neg),
        ("sign", Unary::Sign),
        ("step", Unary::Step),
        ("square", Unary::Square),
        ("sqrt", Unary::Sqrt),
        ("exp", Unary::Exp),
        ("log", Unary::Log),
        ("sin", Unary::Sin),
        ("cos", Unary::Cos),
        ("tanh", Unary::Tanh),
        ("floor", Unary::Floor),
        ("ceil", Unary::Ceil),
        ("round", Unary::Round),
        ("trunc", Unary::Trunc),
        ("sigmoid", Unary::Sigmoid),
        ("hard_sigmoid", Unary::HardSigmoid),
        ("hard_swish", Unary::HardSwish),
        ("relu", Unary::Relu),
        ("leaky_relu", Unary::LeakyRelu { slope: 0.125 }),
        ("elu", Unary::Elu),
        ("softplus", Unary::Softplus),
        ("gelu", Unary::Gelu),
        ("gelu_erf", Unary::GeluErf),
        ("gelu_quick", Unary::GeluQuick),
    ] {
        check(name, array("points").unary(op));
    }
}

#[test]
fn arithmetic_gates_and_masks() {
    let (x, tile) = (array("x"), array("tile"));
    check("add", x.add(&tile));
    check("sub", x.sub(&tile));
    check("mul", x.mul(&tile));
    check("div", tile.div(&x));
    check("scale", x.scale(0.75));
    check("clamp", array("points").clamp(-0.5, 1.0));
    check("swiglu", x.gated_halves(Unary::Silu, false));
    check("reglu_swapped", x.gated_halves(Unary::Relu, true));
    check("causal_mask", x.causal_mask(2, f32::NEG_INFINITY));
}

#[test]
fn in_place_forms_write_to_the_storage() -> Result<()> {
    let x = array("x");
    let changed = x.slice(0, 1..4)?.in_place(|x| x.scale(2.0))?.in_place(|x| x.softmax(1.0, None))?;
    assert_eq!(Graph::new([&changed])?.nodes().len(), 3, "only the softmax needs a temporary");
    check("in_place", Ok(changed.base()));
    assert_eq!(x.to_f32()?, changed.base().to_f32()?);
    Ok(())
}

#[test]
fn arrangements() {
    let (x, tile) = (array("x"), array("tile"));
    check("repeat", tile.repeat(&x.shape()));
    check("pad", tile.pad([2, 0, 1, 0], [1, 2, 0, 1]));
    for dim in 0..4 {
        check(&format!("concat_{dim}"), x.concat(&array("repeat"), dim));
    }
    check("get_rows", x.get_rows(&array("indices")));
    check("set_rows", Tensor::new(DType::F32, &[6, 5, 2, 2]).unwrap().set_rows(&x, &array("targets")));
}

#[test]
fn norms_and_reductions() {
    let x = array("x");
    check("rms_norm", x.rms_norm(Some(&array("weight")), 0.25));
    check("layer_norm", x.layer_norm(0.25));
    check("l2_norm", x.l2_norm(2.5));
    check("group_norm", array("channels").group_norm(3, 0.25));
    check("softmax", x.softmax(0.5, Some(&array("mask"))));
    for (name, op) in [("sum", Reduction::Sum), ("mean", Reduction::Mean), ("max", Reduction::Max)] {
        check(&format!("{name}_rows"), x.reduce_rows(op));
        check_composed(name, x.reduce(op));
    }
}

#[test]
fn ranks() {
    let ranked = array("ranked");
    check("ascending", ranked.argsort(SortOrder::Ascending));
    check("descending", ranked.argsort(SortOrder::Descending));
    check("top_k", ranked.top_k(2));
    check("argmax", ranked.argmax());
}

#[test]
fn products() {
    check("matmul", array("x").matmul(&array("right")));
    check("outer_product", array("x").outer_product(&array("right").slice(0, 0..2).unwrap()));
}

#[test]
fn rotation_and_attention() {
    let (x, positions) = (array("x"), array("positions"));
    check("rope_table", positions.rope_table(&array("frequencies"), 1.5));
    check_composed("rope_adjacent", x.rope_at(&positions, 4, RopeStyle::Adjacent, 16.0));
    check_composed("rope_halves", x.rope_at(&positions, 4, RopeStyle::Halves, 16.0));

    let [queries, keys, values, mask] = ["queries", "keys", "values", "future"].map(array);
    check_composed("attention", queries.attention(&keys, &values, Some(&mask), 0.5));

    let [queries, keys, values] = ["paged_queries", "paged_keys", "paged_values"].map(array);
    let table =
        PageTable { positions: array("paged_positions"), starts: array("starts"), pages: array("pages") };
    check("paged_attention", queries.paged_attention(&keys, &values, &table, 0.5));
}

#[test]
fn attention_windows_and_sinks() {
    let [queries, keys, values] = ["near_queries", "near_keys", "near_values"].map(array);
    let [positions, starts, pages] = ["near_positions", "near_starts", "near_pages"].map(array);
    let (table, mut scoring) = (PageTable { positions, starts, pages }, Scoring::from(0.5));
    scoring.window = Some(6);
    check("windowed", queries.paged_attention(&keys, &values, &table, scoring.clone()));
    scoring.sinks = Some(array("sinks"));
    check("windowed_with_sinks", queries.paged_attention(&keys, &values, &table, scoring));
}

#[test]
fn experts() {
    let [experts, scores, choices] = ["experts", "expert_scores", "choices"].map(array);
    check("choices", scores.top_k(2));
    check("routed_shared", experts.routed_matmul(&array("shared_input"), &choices));
    check("routed_separate", experts.routed_matmul(&array("separate_inputs"), &choices));
    check("blend", array("separate_inputs").blend(&scores, &choices));
}

#[test]
fn recurrent_layers() -> Result<()> {
    let slots = SlotTable { sources: array("sources"), targets: array("slot_targets") };
    let (outputs, history) =
        array("conv_input").causal_conv(&array("conv_kernel"), &array("history"), &slots)?;
    check("causal_conv", Ok(outputs));
    check("kept_history", Ok(history));

    let [queries, keys, values, decays, rates] =
        ["delta_queries", "delta_keys", "delta_values", "decays", "rates"].map(array);
    let (outputs, memory) =
        array("memory").delta_rule(&DeltaInputs { queries, keys, values, decays, rates }, &slots)?;
    check("delta_rule", Ok(outputs));
    check("kept_memory", Ok(memory));
    Ok(())
}

#[test]
fn windows() {
    let sliding =
        [Sliding { stride: 2, padding: 2, dilation: 2 }, Sliding { stride: 3, padding: 1, dilation: 1 }];
    let (image, signal) = (array("image"), array("signal"));
    check("conv_2d", image.conv_2d(&array("kernel"), sliding));
    check("pool_max", image.pool_2d(Pooling::Max, [3, 2], sliding));
    check("pool_mean", image.pool_2d(Pooling::Mean, [3, 2], sliding));
    check("pool_mean_unpadded", image.pool_2d(Pooling::MeanUnpadded, [3, 2], sliding));
    check("conv_1d", signal.conv_1d(&array("taps"), sliding[0]));
    check("pool_1d", signal.pool_1d(Pooling::Max, 3, Sliding { stride: 3, ..Sliding::default() }));
}

#[test]
fn casts_round_once() {
    for from in ["i64", "f64"] {
        for &to in DType::ALL.iter().filter(|dtype| !dtype.is_quantized()) {
            let name = format!("{from}_to_{to}");
            let [actual, expected] = compute(&name, array(from).cast(to)).map(|tensor| {
                let mut bytes = vec![0; tensor.byte_len()];
                tensor.get_bytes(0, &mut bytes).unwrap();
                bytes
            });
            assert_eq!(actual, expected, "{name}");
        }
    }
}

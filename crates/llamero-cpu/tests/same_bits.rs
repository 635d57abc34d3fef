//! A token's bits depend on neither the threads, nor the batch around it, nor whether the weights are packed.

#![allow(clippy::unwrap_used)]

use std::ops::Range;
use std::sync::{Arc, Mutex};

use llamero_cpu::{Cpu, CpuOptions, Isa};
use llamero_quant::ByteSource;
use llamero_tensor::{
    Backend, Buffer, DType, DeltaInputs, ErrorKind, Graph, PAGE_TOKENS, PageTable, Result, Scheduler,
    Scoring, SharedBytes, SlotTable, Tensor, Unary,
};

const TOKENS: usize = 150;

type Device = Arc<dyn Backend>;

fn cpu(isa: Isa, threads: usize, keep_packed: bool) -> Device {
    Arc::new(Cpu::new(CpuOptions { threads, isa: Some(isa), keep_packed }).unwrap())
}

/// Values between -1 and 1.
fn noise(seed: u32, count: usize) -> Vec<f32> {
    let next = |state: &u32| Some(state.wrapping_mul(747_796_405).wrapping_add(2_891_336_453));
    let states = std::iter::successors(Some(seed), next).skip(2);
    states.take(count).map(|state| state as i32 as f32 / i32::MAX as f32).collect()
}

fn random(seed: u32, shape: &[usize]) -> Tensor {
    floats(noise(seed, shape.iter().product()), shape)
}

fn floats(values: Vec<f32>, shape: &[usize]) -> Tensor {
    Tensor::in_buffer(&Buffer::from_vec(values), 0, DType::F32, shape).unwrap()
}

fn integers(values: impl IntoIterator<Item = i32>) -> Tensor {
    let values = Vec::from_iter(values);
    Tensor::in_buffer(&Buffer::from_vec(values.clone()), 0, DType::I32, &[values.len()]).unwrap()
}

fn encoded(seed: u32, dtype: DType, shape: &[usize]) -> Vec<u8> {
    let count = shape.iter().product();
    let mut bytes = vec![0; count / dtype.block_len() * dtype.block_bytes()];
    dtype.encode(&noise(seed, count), &mut bytes).unwrap();
    bytes
}

/// Computes all of `results`, and returns the bits of the first.
fn bits<const N: usize>(cpu: &Device, results: [&Tensor; N]) -> Result<Vec<u32>> {
    Scheduler::new([cpu.clone()]).compute(&Graph::new(results)?)?;
    let values = results[0].to_f32()?;
    assert!(values.iter().all(|value| value.is_finite()) && values.iter().any(|&value| value != 0.0));
    Ok(values.into_iter().map(f32::to_bits).collect())
}

/// Checks that `compute` gives the same bits however it is told to cut [`TOKENS`] tokens into chunks.
fn check(name: &str, compute: impl Fn(&Device, &[Range<usize>]) -> Result<Vec<u32>>) {
    let mut native = None;
    for isa in Isa::available() {
        let whole = compute(&cpu(isa, 1, true), std::slice::from_ref(&(0..TOKENS))).unwrap();
        for (threads, keep_packed, sizes) in
            [(3, false, &[TOKENS][..]), (2, true, &[1]), (5, false, &[2, 1, 13, 3, 33]), (16, true, &[97, 5])]
        {
            let ends = sizes.iter().cycle().scan(0, |end, size| {
                let start = std::mem::replace(end, TOKENS.min(*end + size));
                (start < TOKENS).then_some(start..*end)
            });
            let cut = compute(&cpu(isa, threads, keep_packed), &Vec::from_iter(ends)).unwrap();
            assert!(cut == whole, "{name} on {isa}: {threads} threads, chunks of {sizes:?}");
        }
        if isa != Isa::Portable {
            assert!(*native.get_or_insert_with(|| whole.clone()) == whole, "{name} differs on {isa}");
        }
    }
}

fn joined(
    chunks: &[Range<usize>],
    compute: impl FnMut(Range<usize>) -> Result<Vec<u32>>,
) -> Result<Vec<u32>> {
    Ok(chunks.iter().cloned().map(compute).collect::<Result<Vec<_>>>()?.concat())
}

#[test]
fn experts() {
    // Expert 0 is chosen by every token, which is more than one task takes.
    let scores =
        noise(1, 6 * TOKENS).into_iter().enumerate().map(|(at, x)| if at % 6 == 0 { 2.0 } else { x });
    let (scores, x) = (floats(scores.collect(), &[6, TOKENS]), random(2, &[256, 1, TOKENS]));
    let weights = [(DType::Q4K, [256, 96, 6]), (DType::Q8_0, [256, 96, 6]), (DType::F16, [96, 70, 6])]
        .map(|(dtype, shape)| (dtype, shape, encoded(3, dtype, &shape)));
    check("experts", |cpu, chunks| {
        let [gate, up, down] = weights
            .clone()
            .map(|(dtype, shape, bytes)| Tensor::weight(&**cpu, dtype, &shape, bytes).unwrap());
        joined(chunks, |tokens| {
            let (x, scores) = (x.slice(2, tokens.clone())?, scores.slice(1, tokens)?);
            let choices = scores.top_k(3)?;
            let hidden =
                gate.routed_matmul(&x, &choices)?.gated(Unary::Gelu, &up.routed_matmul(&x, &choices)?)?;
            bits(cpu, [&down.routed_matmul(&hidden, &choices)?.blend(&scores, &choices)?])
        })
    });
}

/// Stands for a mapped file, and notes the ranges that are released.
struct File(Vec<u8>, Arc<Mutex<Vec<Range<usize>>>>);

impl ByteSource for File {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn is_mapped(&self) -> bool {
        true
    }

    fn release(&self, range: Range<usize>) {
        self.1.lock().unwrap().push(range);
    }
}

#[test]
fn experts_are_packed_at_their_first_use_and_their_source_released() -> Result<()> {
    // A task packs several small experts, or a part of a large one.
    for shape in [[64, 70, 4], [1024, 530, 4]] {
        let (cpu, released) = (cpu(Isa::available()[0], 3, true), Arc::<Mutex<_>>::default());
        let (bytes, x) = (encoded(1, DType::F32, &shape), random(2, &[shape[0]]));
        let (size, plain) = (bytes.len(), random(1, &shape));
        let experts =
            Tensor::weight(&*cpu, DType::F32, &shape, SharedBytes::new(File(bytes, released.clone())))?;
        let rows = integers([69, 0, 33, 5]).reshape(&[1, 4])?;
        for (chosen, is_first) in [([3, 1], true), ([2, 0], false)] {
            assert!(bits(&cpu, [&experts.get_rows(&rows)?])? == bits(&cpu, [&plain.get_rows(&rows)?])?);
            let routed = bits(&cpu, [&experts.routed_matmul(&x, &integers(chosen))?])?;
            let alone =
                |expert| bits(&cpu, [&plain.slice(2, expert as usize..expert as usize + 1)?.matmul(&x)?]);
            assert!(routed == [alone(chosen[0])?, alone(chosen[1])?].concat());

            let parts = std::mem::take(&mut *released.lock().unwrap());
            let freed: usize = parts.iter().map(Range::len).filter(|&len| len < size).sum();
            assert_eq!(freed, usize::from(is_first) * size);
        }
    }
    Ok(())
}

#[test]
fn attention_through_windows() {
    const FIRST: usize = 440;
    let cells = (FIRST + TOKENS).next_multiple_of(PAGE_TOKENS);
    let (queries, sinks) = (random(1, &[40, 4, TOKENS]), random(2, &[4]));
    for window in [7, 100, 300] {
        check(&format!("a window of {window}"), |cpu, chunks| {
            joined(chunks, |tokens| {
                // What no token of the chunk sees is NaN, or has no page at all.
                let seen = FIRST + tokens.start + 1 - window..FIRST + tokens.end;
                let [keys, values] = [3, 4].map(|seed| {
                    let mut values = noise(seed, 40 * cells);
                    values[..40 * seen.start].fill(f32::NAN);
                    values[40 * seen.end..].fill(f32::NAN);
                    floats(values, &[40, cells])
                });
                let page = |page: usize| if page < seen.start / PAGE_TOKENS { -1 } else { page as i32 };
                let table = PageTable {
                    positions: integers(tokens.clone().map(|token| (FIRST + token) as i32)),
                    starts: integers(tokens.clone().map(|_| 0)),
                    pages: integers((0..cells / PAGE_TOKENS).map(page)),
                };
                let mut scoring = Scoring::from(0.7);
                (scoring.window, scoring.sinks) = (Some(window), Some(sinks.clone()));
                bits(cpu, [&queries.slice(2, tokens)?.paged_attention(&keys, &values, &table, scoring)?])
            })
        });
    }
}

/// Checks the outputs and the last state of a sequence that changes its slot with every other chunk. Each chunk is
/// followed by its own first token again, as another sequence. `step` is given the state, the tokens and the slots.
fn check_recurrent(
    name: &str,
    shape: &[usize],
    step: impl Fn(&Tensor, &Tensor, &SlotTable) -> Result<(Tensor, Tensor)>,
) {
    check(name, |cpu, chunks| {
        let (state, mut slot) = (random(1, shape), -1);
        let mut all = joined(chunks, |tokens| {
            let (count, target) = (tokens.len(), (tokens.start / 2 % 2) as i32);
            let column = |own: i32| integers(std::iter::repeat_n(own, count).chain([2]));
            let slots =
                SlotTable { sources: column(std::mem::replace(&mut slot, target)), targets: column(target) };
            let tokens = integers(tokens.clone().chain([tokens.start]).map(|token| token as i32));
            let (outputs, state) = step(&state, &tokens, &slots)?;
            let mut bits = bits(cpu, [&outputs, &state])?;
            bits.truncate(bits.len() / (count + 1) * count);
            Ok(bits)
        })?;
        all.extend(bits(cpu, [&state.slice(shape.len() - 1, slot as usize..slot as usize + 1)?])?);
        Ok(all)
    });
}

#[test]
fn convolution() {
    let (x, kernel) = (random(2, &[1301, TOKENS]), random(3, &[1301, 4]));
    check_recurrent("convolution", &[1301, 3, 3], |history, tokens, slots| {
        x.get_rows(tokens)?.causal_conv(&kernel, history, slots)
    });
}

#[test]
fn delta_rule() {
    let x = random(2, &[380, TOKENS]);
    check_recurrent("the delta rule", &[70, 21, 4, 3], |memory, tokens, slots| {
        let x = x.get_rows(tokens)?;
        let part = |first: usize, width: usize, heads: usize| {
            x.view(&[width, heads, tokens.elements()], &[4 * width, x.strides()[1]], 4 * first)
        };
        let inputs = DeltaInputs {
            queries: part(0, 21, 2)?,
            keys: part(42, 21, 2)?.l2_norm(1e-6)?,
            values: part(84, 70, 4)?,
            decays: x.slice(0, 364..368)?.unary(Unary::Softplus)?.scale(-0.1)?,
            rates: x.slice(0, 368..372)?.unary(Unary::Sigmoid)?,
        };
        memory.delta_rule(&inputs, slots)
    });
}

#[test]
fn runs_that_share_a_written_slot_are_refused_and_change_nothing() -> Result<()> {
    let cpu = cpu(Isa::available()[0], 2, true);
    for (sources, targets) in [([0, 0, 0], [0, 1, 1]), ([1, 2, 2], [0, 1, 1]), ([-1; 3], [0, 1, 0])] {
        let (history, slots) =
            (random(1, &[8, 3, 3]), SlotTable { sources: integers(sources), targets: integers(targets) });
        let (outputs, kept) = random(2, &[8, 3]).causal_conv(&random(3, &[8, 4]), &history, &slots)?;
        assert_eq!(bits(&cpu, [&outputs, &kept]).unwrap_err().kind(), ErrorKind::Overlap);
        assert_eq!(history.to_f32()?, noise(1, 72));
    }
    Ok(())
}

#[test]
fn functions_wherever_a_value_lies() {
    let (x, up) = (
        floats(noise(1, 3 * TOKENS).iter().map(|x| 9.0 * x).collect(), &[3 * TOKENS]),
        random(2, &[3 * TOKENS]),
    );
    let (affine, clamp) = (Unary::Affine { scale: 1.7, bias: 0.3 }, Unary::Clamp { min: -7.0, max: 7.0 });
    let gelus = [Unary::Gelu, Unary::GeluErf, Unary::GeluQuick];
    for op in
        [Unary::Silu, Unary::Sigmoid, Unary::Tanh, Unary::Softplus, affine, clamp].into_iter().chain(gelus)
    {
        check(&format!("{op:?}"), |cpu, chunks| {
            joined(chunks, |tokens| {
                // All in one row, so that a value is in a whole vector of one chunk and in the tail of another.
                let [x, up] =
                    [&x, &up].map(|values| values.slice(0, 3 * tokens.start..3 * tokens.end).unwrap());
                bits(cpu, [&x.unary(op)?.add(&x.gated(op, &up)?)?.div(&up)?])
            })
        });
    }
}

#[test]
fn norms_of_strided_heads() {
    let (x, weight, gates) = (random(1, &[203, 3, TOKENS]), random(2, &[100]), random(3, &[1, 3, TOKENS]));
    check("norms", |cpu, chunks| {
        joined(chunks, |tokens| {
            let heads = x.slice(0, 103..203)?.slice(2, tokens.clone())?;
            let layer = heads.layer_norm(1e-5)?.mul(&weight)?.add(&weight)?;
            bits(cpu, [&heads.rms_norm(Some(&weight), 1e-6)?.mul(&gates.slice(2, tokens)?)?.add(&layer)?])
        })
    });
}

//! What the conformance suite cannot see of quantized matmuls: equal bits on every route, and scales of every size.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use llamero_cpu::{Cpu, CpuOptions, Isa};
use llamero_tensor::conformance::random_blocks;
use llamero_tensor::{Buffer, DType, Graph, Scheduler, Tensor};

fn cpu(isa: Isa, threads: usize, keep_packed: bool) -> Arc<Cpu> {
    Arc::new(Cpu::new(CpuOptions { threads, isa: Some(isa), keep_packed }).unwrap())
}

fn weight(cpu: &Cpu, dtype: DType, width: usize, bytes: &[u8]) -> Tensor {
    Tensor::weight(cpu, dtype, &[width, bytes.len() / dtype.row_bytes(width).unwrap()], bytes.to_vec())
        .unwrap()
}

fn multiply(cpu: &Arc<Cpu>, matrix: &Tensor, tokens: &[f32]) -> Vec<f32> {
    let shape = [matrix.shape()[0], tokens.len() / matrix.shape()[0]];
    let x = Tensor::in_buffer(&Buffer::from_vec(tokens.to_vec()), 0, DType::F32, &shape).unwrap();
    let product = matrix.matmul(&x).unwrap();
    Scheduler::new([cpu.clone() as _]).compute(&Graph::new([&product]).unwrap()).unwrap();
    product.to_f32().unwrap()
}

#[test]
fn bits_depend_on_neither_batch_nor_threads_nor_vector_width() {
    // More than one stretch of unpacked blocks, and more than one strip.
    const WIDTH: usize = 1280;
    const ROWS: usize = 70;
    let mut rng = fastrand::Rng::with_seed(1);
    let tokens: Vec<_> = (0..WIDTH * 19).map(|_| rng.f32() - 0.5).collect();
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_quantized()) {
        let bytes = random_blocks(&mut rng, dtype, WIDTH * ROWS, 4.0).unwrap();
        let (mut native, mut portable) = (None, None);
        for isa in Isa::available() {
            for (threads, keep_packed, batches) in [(1, true, &[1, 2, 3, 4, 5, 14][..]), (3, false, &[19])] {
                let cpu = cpu(isa, threads, keep_packed);
                let matrix = weight(&cpu, dtype, WIDTH, &bytes);
                for batch in batches {
                    let products = tokens.chunks(WIDTH * batch).flat_map(|x| multiply(&cpu, &matrix, x));
                    let bits: Vec<_> = products.map(f32::to_bits).collect();
                    let first = if isa == Isa::Portable { &mut portable } else { &mut native };
                    assert!(*first.get_or_insert(bits.clone()) == bits, "{dtype}, {isa}, batches of {batch}");
                }
            }
        }
    }
}

/// A token that is 127 in one place and zero elsewhere reads a column of the matrix, and nothing is rounded.
#[test]
fn every_eight_bit_scale_is_read_exactly() {
    let mut rng = fastrand::Rng::with_seed(2);
    for (dtype, scales) in [(DType::MXFP4, 1), (DType::NVFP4, 4)] {
        let (width, mut bytes) = (dtype.block_len(), vec![0; 256 * dtype.block_bytes()]);
        rng.fill(&mut bytes);
        for (row, block) in bytes.chunks_mut(dtype.block_bytes()).enumerate() {
            (0..scales).for_each(|group| block[group] = (row + 50 * group) as u8);
        }
        let mut weights = vec![0.0; 256 * width];
        dtype.decode(&bytes, &mut weights).unwrap();
        let expected: Vec<_> =
            (0..weights.len()).map(|i| 127.0 * weights[i % 256 * width + i / 256]).collect();
        let tokens: Vec<_> =
            (0..width * width).map(|i| if i / width == i % width { 127.0 } else { 0.0 }).collect();
        for isa in Isa::available() {
            let cpu = cpu(isa, 1, true);
            let matrix = weight(&cpu, dtype, width, &bytes);
            for batch in [1, width] {
                let products = tokens.chunks(width * batch).flat_map(|x| multiply(&cpu, &matrix, x));
                assert!(products.eq(expected.iter().copied()), "{dtype}, {isa}, batches of {batch}");
            }
        }
    }
}

/// Whole numbers this small are exact as `bf16`, and so are their sums as `f32`.
#[test]
fn the_kernel_that_rounds_to_bf16_is_exact_on_whole_numbers() {
    let mut rng = fastrand::Rng::with_seed(3);
    for isa in [Isa::Avx512Bf16, Isa::Portable].into_iter().filter(|isa| isa.is_present()) {
        for (width, batch) in [(70, 1), (70, 5), (300, 23), (33, 4)] {
            let mut numbers = |count| Vec::from_iter((0..count * width).map(|_| f32::from(rng.i8(..))));
            let (weights, tokens, mut bytes) = (numbers(70), numbers(batch), vec![0; 2 * 70 * width]);
            DType::BF16.encode(&weights, &mut bytes).unwrap();
            let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
            let expected =
                tokens.chunks(width).flat_map(|x| weights.chunks(width).map(move |row| dot(row, x)));
            let cpu = cpu(isa, 2, true);
            let products = multiply(&cpu, &weight(&cpu, DType::BF16, width, &bytes), &tokens);
            assert!(expected.eq(products), "{isa}, width {width}, batch {batch}");
        }
    }
}

#[test]
fn bf16_products_do_not_depend_on_the_batch_even_where_activations_are_rounded() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut numbers = |count| Vec::from_iter((0..count * 300).map(|_| rng.f32() - 0.5));
    let (weights, tokens, mut bytes) = (numbers(70), numbers(23), vec![0; 2 * 70 * 300]);
    DType::BF16.encode(&weights, &mut bytes).unwrap();
    let cpu = cpu(if Isa::Avx512Bf16.is_present() { Isa::Avx512Bf16 } else { Isa::Portable }, 2, true);
    let matrix = weight(&cpu, DType::BF16, 300, &bytes);
    let [one, five, all] = [1, 5, 23]
        .map(|batch| Vec::from_iter(tokens.chunks(300 * batch).flat_map(|x| multiply(&cpu, &matrix, x))));
    assert!(one == five && one == all);
}

#[test]
fn sums_go_beyond_the_range_of_f16() {
    const WIDTH: usize = 512;
    for (&dtype, isa) in
        DType::ALL.iter().flat_map(|dtype| Isa::available().into_iter().map(move |isa| (dtype, isa)))
    {
        if !dtype.can_encode() || !(dtype.is_quantized() || matches!(dtype, DType::F16 | DType::BF16)) {
            continue;
        }
        let (mut weights, mut bytes) = (vec![4.0; WIDTH], vec![0; dtype.row_bytes(WIDTH).unwrap()]);
        dtype.encode(&weights, &mut bytes).unwrap();
        dtype.decode(&bytes, &mut weights).unwrap();
        let (cpu, expected) = (cpu(isa, 1, true), 127.0 * weights.iter().sum::<f32>());
        let matrix = weight(&cpu, dtype, WIDTH, &bytes);
        for tokens in [1, 40] {
            let products = multiply(&cpu, &matrix, &vec![127.0; WIDTH * tokens]);
            let is_right = |product: &f32| *product > 65_504.0 && (product / expected - 1.0).abs() < 1e-4;
            assert!(products.iter().all(is_right), "{dtype}, {isa}: {products:?}");
        }
    }
}

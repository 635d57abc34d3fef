//! What every executor must do, on the device that `LLAMERO_TEST_DEVICE` names, or else on `Vulkan0`.
#![cfg(test)]

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use llamero_gpu::{Api, DeviceInfo, Features, Options};
use llamero_tensor::backend::{Bindings, Layout, Node, Program};
use llamero_tensor::{
    Backend, Buffer, BufferType, Context, DType, Device, ErrorKind, Graph, Op, PageTable, Reference, Result,
    RopeStyle, Scheduler, Scoring, SharedBytes, SlotTable, Tensor, Transfer, Unary, conformance, copy_n,
    get_n, set_n,
};

fn options() -> Options {
    Options {
        memory_limit: None,
        cache_dir: std::env::var_os("LLAMERO_CACHE").map(Into::into),
        trusts_kernels: true,
    }
}

fn open_with(options: &Options, change: impl FnOnce(&mut DeviceInfo)) -> Arc<dyn Backend> {
    let name = std::env::var("LLAMERO_TEST_DEVICE").unwrap_or_else(|_| "Vulkan0".into());
    let devices = Api::of_device(&name).unwrap().devices().unwrap();
    let mut info = devices.into_iter().find(|info| info.name == name).unwrap();
    change(&mut info);
    println!("{} with {:?}, subgroups of {}", info.driver, info.features, info.limits.subgroup_size);
    llamero_gpu::open(&info, options).unwrap()
}

fn open() -> Arc<dyn Backend> {
    open_with(&options(), |_| ())
}

/// One type for each way of reading and decoding. lavapipe takes seconds to compile the products of each, so the other
/// types have tests of their own. Their decoders are still checked along with these, through `get_rows`.
const COMMON_TYPES: [DType; 9] = {
    use DType::*;
    [F32, F16, BF16, Q4_0, Q8_0, Q4K, Q6K, MXFP4, IQ2XS]
};

/// A back end that takes only the products of rare types, or only everything else.
struct Part {
    whole: Arc<dyn Backend>,
    is_rare: bool,
}

impl Backend for Part {
    fn device(&self) -> &Device {
        self.whole.device()
    }
    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.whole.buffer_type()
    }
    fn supports(&self, node: &Node) -> bool {
        let is_product = matches!(node.op, Op::MatMul | Op::RoutedMatMul);
        let is_rare = is_product && !COMMON_TYPES.contains(&node.inputs[0].layout.dtype);
        is_rare == self.is_rare && self.whole.supports(node)
    }
    fn load_weight(&self, layout: &Layout, bytes: SharedBytes) -> Result<Buffer> {
        self.whole.load_weight(layout, bytes)
    }
    fn fuse(&self, nodes: &[Node]) -> usize {
        self.whole.fuse(nodes)
    }
    fn rounds_to_half(&self, node: &Node) -> bool {
        self.whole.rounds_to_half(node)
    }
    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        self.whole.compile(steps, bindings)
    }
}

/// Which cases must be supported is checked without a device, among the tests of lowering.
fn assert_conforms(whole: Arc<dyn Backend>, is_rare: bool) {
    let report = conformance::run(Arc::new(Part { whole, is_rare }));
    println!("{report}");
    assert!(report.failed.is_empty() && report.passed > 250);
}

fn open_without_features() -> Arc<dyn Backend> {
    open_with(&options(), |info| info.features = Features::default())
}

#[test]
#[ignore = "needs a GPU"]
fn conforms_with_every_feature_of_the_device() {
    assert_conforms(open(), false);
}

#[test]
#[ignore = "needs a GPU"]
fn conforms_with_no_feature() {
    assert_conforms(open_without_features(), false);
}

#[test]
#[ignore = "needs a GPU"]
fn rare_types_conform_with_every_feature_of_the_device() {
    assert_conforms(open(), true);
}

#[test]
#[ignore = "needs a GPU"]
fn rare_types_conform_with_no_feature() {
    assert_conforms(open_without_features(), true);
}

fn filled(
    backend: &dyn Backend,
    dtype: DType,
    shape: &[usize],
    value: impl Fn(usize) -> f32,
) -> Result<Tensor> {
    let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
    let mut bytes = vec![0; dtype.row_bytes(values.len()).unwrap()];
    dtype.encode(&values, &mut bytes)?;
    Tensor::weight(backend, dtype, shape, bytes)
}

fn wave(index: usize) -> f32 {
    (index as f32 * 0.7).sin()
}

fn compute(backend: Arc<dyn Backend>, build: impl Fn(&dyn Backend) -> Result<Tensor>) -> Vec<f32> {
    let result = build(&*backend).unwrap();
    Scheduler::new([backend]).compute(&Graph::new([&result]).unwrap()).unwrap();
    result.to_f32().unwrap()
}

fn assert_close(actual: &[f32], expected: &[f32]) {
    let largest = expected.iter().fold(0.0f32, |largest, value| largest.max(value.abs()));
    let worst = actual
        .iter()
        .zip(expected)
        .map(|(a, e)| (a - e).abs())
        .fold(0.0, |worst: f32, error| if error <= worst { worst } else { error });
    assert!(
        largest > 0.0 && worst <= 2e-5 * largest && actual.iter().all(|value| value.is_finite()),
        "off by {worst} of {largest}"
    );
}

/// A device that binds 64 KiB and allocates 256, without the features that round.
fn tiny_device() -> Arc<dyn Backend> {
    open_with(&options(), |info| {
        (info.limits.max_binding, info.limits.max_allocation) = (64 << 10, 256 << 10);
        info.features = Features { subgroups: info.features.subgroups, ..Features::default() };
    })
}

#[test]
#[ignore = "needs a GPU"]
fn a_weight_beyond_the_largest_binding_and_allocation_is_used_in_slices() {
    for (dtype, tokens) in [(DType::Q6K, 1), (DType::Q4_0, 20), (DType::F16, 3)] {
        let tied = |backend: &dyn Backend| {
            let table = filled(backend, dtype, &[256, 2500], wave)?;
            let ids = ints(backend, &[tokens], |token| 2499 - token * 130)?;
            table.matmul(&table.get_rows(&ids)?)
        };
        assert_close(&compute(tiny_device(), tied), &compute(Arc::new(Reference::new()), tied));
    }
}

fn ints(backend: &dyn Backend, shape: &[usize], value: impl Fn(usize) -> usize) -> Result<Tensor> {
    let values: Vec<_> = (0..shape.iter().product()).map(|at| value(at) as i32).collect();
    Tensor::weight(backend, DType::I32, shape, bytemuck::cast_slice(&values).to_vec())
}

#[test]
#[ignore = "needs a GPU"]
fn experts_beyond_the_largest_binding_and_allocation_are_used_in_slices() {
    // Slices end inside experts. The last kind of expert is itself larger than a binding.
    for (dtype, rows, experts, tokens) in
        [(DType::MXFP4, 90, 30, 2), (DType::IQ2XS, 300, 13, 30), (DType::Q4_0, 700, 3, 30)]
    {
        let halves = |backend: &dyn Backend| {
            let bytes = conformance::random_blocks(
                &mut fastrand::Rng::with_seed(1),
                dtype,
                256 * rows * experts,
                4.0,
            )?;
            assert!(bytes.len() > 256 << 10);
            let stack = Tensor::weight(backend, dtype, &[256, rows, experts], bytes)?;
            let x = filled(backend, DType::F32, &[256, 1, tokens], wave)?;
            let choices = ints(backend, &[2, tokens], |at| experts - 1 - at * 7 % experts)?;
            let [gate, up] =
                [0..rows / 2, rows / 2..rows].map(|half| stack.slice(1, half)?.routed_matmul(&x, &choices));
            gate?.gated(Unary::Silu, &up?)
        };
        assert_close(&compute(tiny_device(), halves), &compute(Arc::new(Reference::new()), halves));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn activations_beyond_the_largest_binding_are_used_in_slices() {
    let mixed = |backend: &dyn Backend| {
        let (results, scores) = (
            filled(backend, DType::F32, &[100, 3, 170], wave)?,
            filled(backend, DType::F32, &[300, 170], wave)?,
        );
        let gain = filled(backend, DType::F32, &[100], wave)?;
        results.rms_norm(Some(&gain), 1e-5)?.add(&gain)?.unary(Unary::Tanh)?.blend(&scores, &scores.top_k(3)?)
    };
    assert_close(&compute(tiny_device(), mixed), &compute(Arc::new(Reference::new()), mixed));
}

#[test]
#[ignore = "needs a GPU"]
fn elementwise_ops_agree_as_the_epilogue_of_another_kernel() {
    type Chain = fn(&dyn Backend, &dyn Fn(&[usize]) -> Result<Tensor>) -> Result<Tensor>;
    // Each with the dispatches that it takes.
    let chains: [(u64, Chain); 7] = [
        (1, |_, new| new(&[70, 3, 2])?.layer_norm(1e-5)?.mul(&new(&[70])?)?.add(&new(&[7, 1, 2])?)),
        (1, |_, new| {
            new(&[70, 5])?.gated(Unary::Silu, &new(&[10, 7, 5])?.rms_norm(None, 1e-5)?.reshape(&[70, 5])?)
        }),
        (1, |_, new| {
            new(&[9, 4])?
                .sub(&new(&[9])?)?
                .clamp(-0.5, 0.7)?
                .gated(Unary::GeluQuick, &new(&[12, 4])?.slice(0, 1..10)?)
        }),
        (1, |backend, new| {
            let blended = new(&[70, 2, 3])?.blend(&new(&[5, 3])?, &ints(backend, &[2, 3], |at| at % 5)?)?;
            new(&[70, 3])?.add(&blended)?.mul(&new(&[1, 3])?)
        }),
        (1, |backend, new| {
            let slots = ints(backend, &[9], |token| token / 7)?;
            let slots = SlotTable { sources: slots.clone(), targets: slots };
            new(&[70, 9])?.causal_conv(&new(&[70, 4])?, &new(&[70, 3, 2])?, &slots)?.0.unary(Unary::Silu)
        }),
        // The carried value cannot be subtracted, and a result that is read twice is stored.
        (2, |_, new| new(&[9, 4])?.sub(&new(&[9, 4])?.unary(Unary::Tanh)?)),
        (2, |_, new| new(&[9, 4])?.unary(Unary::Tanh).and_then(|twice| twice.scale(3.0)?.mul(&twice))),
    ];
    let backend = open();
    for (dispatches, chain) in chains {
        let build = |backend: &dyn Backend| {
            let count = Cell::new(0);
            chain(backend, &|shape| {
                let step = count.replace(count.get() + 1) + 1;
                filled(backend, DType::F32, shape, |at| wave(at * step + 1))
            })
        };
        let before = backend.statistics().dispatches;
        assert_close(&compute(backend.clone(), build), &compute(Arc::new(Reference::new()), build));
        assert_eq!(backend.statistics().dispatches - before, dispatches);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn rotating_storing_and_attending_agree_fused_and_sliced_by_head() {
    for (style, dtype, tokens) in [(RopeStyle::Adjacent, DType::F32, 1), (RopeStyle::Halves, DType::F32, 21)]
    {
        let attend = |backend: &dyn Backend| {
            let heads = |count, phase| {
                filled(backend, DType::F32, &[32, count, tokens], |index| wave(index * 3 + phase))
            };
            let positions = ints(backend, &[tokens], |token| 200 + token)?;
            let table = positions
                .rope_table(&filled(backend, DType::F32, &[12], |pair| 0.5f32.powi(pair as i32))?, 1.0)?;
            let state = [1, 2].map(|step| filled(backend, dtype, &[32, 256, 4], |index| wave(index * step)));
            let ([keys, values], [q, k, v]) = (state, [heads(8, 0)?, heads(4, 1)?, heads(4, 2)?]);
            let (q, k) = (q.rope(&table, style)?, k.rope(&table, style)?);
            let keys = keys?.set_rows(&k.permute([0, 2, 1, 3])?, &positions)?;
            let values = values?.set_rows(&v.permute([0, 2, 1, 3])?, &positions)?;
            let (starts, pages) = (ints(backend, &[tokens], |_| 0)?, ints(backend, &[8], |page| page)?);
            let mut scoring = Scoring::from(0.5);
            (scoring.window, scoring.sinks) =
                (Some(150), Some(filled(backend, DType::F32, &[8], |head| head as f32)?));
            q.paged_attention(&keys, &values, &PageTable { positions, starts, pages }, scoring)
        };
        let expected = compute(Arc::new(Reference::new()), attend);
        assert_close(&compute(open(), attend), &expected);
        assert_close(&compute(tiny_device(), attend), &expected);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn activations_and_sums_go_beyond_the_range_of_f16() {
    let activation = |token: usize| [1_048_576.0, 50.0, 0.25][token % 3];
    for tokens in [1, 40] {
        let large = |backend: &dyn Backend| {
            let x = filled(backend, DType::F32, &[512, tokens], |at| activation(at / 512))?;
            filled(backend, DType::F16, &[512, 8], |_| 100.0)?.matmul(&x)
        };
        let expected: Vec<_> = (0..8 * tokens).map(|at| 51_200.0 * activation(at / 8)).collect();
        assert_eq!(compute(open(), large), expected);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sums_of_quantized_weights_go_beyond_the_range_of_f16() {
    for (dtype, tokens) in [(DType::Q8_0, 1), (DType::Q8_0, 40), (DType::Q4K, 1), (DType::Q4K, 40)] {
        let large = |backend: &dyn Backend| {
            filled(backend, dtype, &[512, 8], |_| 4.0)?.matmul(&filled(
                backend,
                DType::F32,
                &[512, tokens],
                |_| 127.0,
            )?)
        };
        // A block's scale is rounded to f16, and so is a weight on matrix units.
        let is_right = |sum: &f32| (sum / (512.0 * 4.0 * 127.0) - 1.0).abs() < 2.0 / 1024.0;
        assert!(compute(open(), large).iter().all(is_right), "{dtype}, {tokens} tokens");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn large_tiles_long_rows_and_many_tokens_agree() {
    // Rows that a matrix-vector kernel takes in several chunks, tiles of each size, and tokens beyond one rounding.
    let shapes = [(17_408, 21, 1), (9216, 21, 6), (768, 150, 131), (8192, 3, 1900)];
    let backend = open();
    for (dtype, (width, rows, tokens)) in
        [DType::Q4K, DType::Q6K, DType::F16].into_iter().flat_map(|dtype| shapes.map(|shape| (dtype, shape)))
    {
        // Small whole numbers, which neither rounding changes.
        let activation =
            |at: usize| if at.is_multiple_of(32) { 127.0 } else { (at * at % 251) as f32 - 125.0 };
        let product = |backend: &dyn Backend| {
            filled(backend, dtype, &[width, rows], |at| (wave(at) * 4.0).round())?.matmul(&filled(
                backend,
                DType::F32,
                &[width, tokens],
                activation,
            )?)
        };
        let (actual, expected) =
            (compute(backend.clone(), product), compute(Arc::new(Reference::new()), product));
        // Vulkan's matrix units round quantized weights to `f16`.
        let bound = expected.iter().fold(0.0f32, |largest, value| largest.max(value.abs())) / 512.0;
        assert!(
            actual.iter().zip(&expected).all(|(a, e)| (a - e).abs() <= bound),
            "{dtype} {width}x{rows}, {tokens} tokens"
        );
    }
}

#[test]
#[ignore = "needs the CUDA shim"]
fn shim_cards_copy_peer_to_peer_or_decline_whole() {
    let cards = Vec::from_iter(
        Api::Cuda.devices().unwrap().iter().map(|info| llamero_gpu::open(info, &options()).unwrap()),
    );
    let empty = || {
        Tensor::in_buffer(&Buffer::new(&cards[0].buffer_type(), 1200).unwrap(), 0, DType::F32, &[300])
            .unwrap()
    };
    // The first card reaches the second, and not the third.
    for (sources, is_direct) in [([0, 1], true), ([1, 2], false)] {
        let new = |card: usize, step: usize| {
            filled(&*cards[card], DType::F32, &[300], |at| (at * step) as f32).unwrap()
        };
        let (from, to) = ([new(sources[0], 1), new(sources[1], 2)], [(); 2].map(|()| empty()));
        let submissions = || cards[sources[1]].statistics().submissions;
        // The first copy between two cards also sends a test pattern.
        copy_n(&[(&from[1], &empty())]).unwrap();
        let before = submissions();
        copy_n(&[(&from[0], &to[0]), (&from[1], &to[1])]).unwrap();
        assert_eq!(submissions() == before, is_direct);
        drop(from);
        for (step, tensor) in (1..).zip(&to) {
            assert_eq!(tensor.to_f32().unwrap(), Vec::from_iter((0..300).map(|at| (at * step) as f32)));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_batch_costs_one_submission_and_at_most_one_wait_for_each_fill_of_staging() {
    const SIZE: usize = 40 << 20;
    let (backend, mut context) = (open(), Context::no_alloc());
    let [first, second] = [(); 2].map(|()| context.tensor(DType::I8, &[SIZE]).unwrap());
    context.allocate(&backend.buffer_type()).unwrap();
    let cost = |transfer: &mut dyn FnMut()| {
        first.get_bytes(0, &mut [0]).unwrap();
        let before = backend.statistics();
        transfer();
        let after = backend.statistics();
        (after.submissions - before.submissions, after.waits - before.waits)
    };
    let (data, mut read): (Vec<_>, _) = ((0..SIZE).map(|at| (at % 251) as u8).collect(), vec![0; SIZE]);
    let scattered: Vec<_> = (0..3000)
        .map(|n| Transfer { tensor: &first, offset: n * n + 9 * n + 1, data_offset: 7 * n, len: 1 + n % 7 })
        .collect();
    assert_eq!(cost(&mut || set_n(&scattered, &data).unwrap()), (1, 0));
    assert_eq!(cost(&mut || get_n(&scattered, &mut read).unwrap()), (1, 1));
    assert!(
        scattered
            .iter()
            .all(|part| read[part.data_offset..][..part.len] == data[part.data_offset..][..part.len])
    );

    assert_eq!(cost(&mut || first.set_bytes(0, &data).unwrap()), (2, 1));
    assert_eq!(cost(&mut || copy_n(&[(&first, &second)]).unwrap()), (1, 0));
    assert_eq!(cost(&mut || second.get_bytes(0, &mut read).unwrap()), (2, 2));
    assert!(read == data);
}

#[test]
#[ignore = "needs a GPU"]
fn the_memory_limit_is_enforced_and_freed_memory_comes_back() {
    let backend = open_with(&Options { memory_limit: Some(100 << 20), ..options() }, |_| ());
    let (idle, allocate) =
        (backend.statistics().allocated_bytes, || Buffer::new(&backend.buffer_type(), 50 << 20));
    let held = allocate().unwrap();
    assert_eq!(allocate().unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(held);
    assert_eq!(backend.statistics().allocated_bytes, idle);
    allocate().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn kernels_are_kept_on_disk_and_a_damaged_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options { cache_dir: Some(folder.path().join("new")), ..options() };
    let square = || {
        compute(open_with(&options, |_| ()), |backend| {
            filled(backend, DType::F32, &[3], |at| at as f32).and_then(|x| x.mul(&x))
        })
    };
    assert_eq!(square(), [0.0, 1.0, 4.0]);
    let entries =
        |folder: &Path| Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    let kept = entries(&folder.path().join("new"));
    let files = if kept[0].is_dir() { entries(&kept[0]) } else { kept };
    files.iter().for_each(|file| std::fs::write(file, [0xff; 100]).unwrap());
    assert_eq!(square(), [0.0, 1.0, 4.0]);
    assert!(!files.is_empty() && files.iter().all(|file| std::fs::read(file).unwrap() != [0xff; 100]));
}

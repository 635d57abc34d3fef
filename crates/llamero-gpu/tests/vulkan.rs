//! The Vulkan back end on the first device that the loader offers.
#![cfg(test)]

use std::sync::Arc;

use llamero_gpu::Features;
use llamero_gpu::vulkan::{DeviceInfo, Options, Vulkan, devices};
use llamero_tensor::{
    Backend, Buffer, Context, DType, ErrorKind, Graph, PageTable, Reference, Result, RopeStyle, Scheduler,
    Tensor, Transfer, conformance, copy_n, get_n, set_n,
};

fn open_with(options: &Options, change: impl FnOnce(&mut DeviceInfo)) -> Arc<dyn Backend> {
    let mut info = devices().unwrap().remove(0);
    change(&mut info);
    println!("{} with {:?}, subgroups of {}", info.driver, info.features, info.limits.subgroup_size);
    Arc::new(Vulkan::open(&info, options).unwrap())
}

fn open() -> Arc<dyn Backend> {
    open_with(&Options::default(), |_| ())
}

fn assert_conforms(backend: Arc<dyn Backend>) {
    let report = conformance::run(backend);
    println!("{report}\nunsupported: {:?}", report.unsupported);
    assert!(report.failed.is_empty());
    let model_ops = [
        "matmul",
        "attention f16 64",
        "attention q8_0",
        "rope Adjacent",
        "rope Halves",
        "rms_norm 576",
        "swiglu",
        "projections",
        "gate and up",
        "feed-forward",
    ];
    let stores = ["f32", "f16", "bf16", "q8_0", "q4_0"].map(|dtype| format!("set_rows {dtype}"));
    for name in &report.unsupported {
        let is_lookup = name.starts_with("get_rows") && name.ends_with("weight");
        assert!(
            !model_ops.iter().any(|op| name.starts_with(op)) && !stores.contains(name) && !is_lookup,
            "{name} is unsupported"
        );
    }
}

#[test]
#[ignore = "needs a Vulkan device"]
fn conforms_with_every_feature_of_the_device() {
    assert_conforms(open());
}

#[test]
#[ignore = "needs a Vulkan device"]
fn conforms_with_no_feature() {
    assert_conforms(open_with(&Options::default(), |info| info.features = Features::default()));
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
    open_with(&Options::default(), |info| {
        (info.limits.max_binding, info.limits.max_allocation) = (64 << 10, 256 << 10);
        info.features = Features { subgroups: info.features.subgroups, ..Features::default() };
    })
}

#[test]
#[ignore = "needs a Vulkan device"]
fn a_weight_beyond_the_largest_binding_and_allocation_is_used_in_slices() {
    for (dtype, tokens) in [(DType::Q6K, 1), (DType::Q4_0, 20), (DType::F16, 3)] {
        let tied = |backend: &dyn Backend| {
            let table = filled(backend, dtype, &[256, 2500], wave)?;
            let ids: Vec<i32> = (0..tokens).map(|token| 2499 - token * 130).collect();
            let ids = Tensor::weight(backend, DType::I32, &[ids.len()], bytemuck::cast_slice(&ids).to_vec())?;
            table.matmul(&table.get_rows(&ids)?)
        };
        assert_close(&compute(tiny_device(), tied), &compute(Arc::new(Reference::new()), tied));
    }
}

#[test]
#[ignore = "needs a Vulkan device"]
fn rotating_storing_and_attending_agree_fused_and_sliced_by_head() {
    for (style, dtype, tokens) in [(RopeStyle::Adjacent, DType::F32, 1), (RopeStyle::Halves, DType::F32, 21)]
    {
        let attend = |backend: &dyn Backend| {
            let ints = |values: Vec<i32>| {
                Tensor::weight(backend, DType::I32, &[values.len()], bytemuck::cast_slice(&values).to_vec())
            };
            let heads = |count, phase| {
                filled(backend, DType::F32, &[32, count, tokens], |index| wave(index * 3 + phase))
            };
            let positions = ints((200..200 + tokens as i32).collect())?;
            let table = positions
                .rope_table(&filled(backend, DType::F32, &[12], |pair| 0.5f32.powi(pair as i32))?, 1.0)?;
            let state = [1, 2].map(|step| filled(backend, dtype, &[32, 256, 4], |index| wave(index * step)));
            let ([keys, values], [q, k, v]) = (state, [heads(8, 0)?, heads(4, 1)?, heads(4, 2)?]);
            let (q, k) = (q.rope(&table, style)?, k.rope(&table, style)?);
            let keys = keys?.set_rows(&k.permute([0, 2, 1, 3])?, &positions)?;
            let values = values?.set_rows(&v.permute([0, 2, 1, 3])?, &positions)?;
            q.paged_attention(
                &keys,
                &values,
                &PageTable { positions, starts: ints(vec![0; tokens])?, pages: ints((0..8).collect())? },
                0.5,
            )
        };
        let expected = compute(Arc::new(Reference::new()), attend);
        assert_close(&compute(open(), attend), &expected);
        assert_close(&compute(tiny_device(), attend), &expected);
    }
}

#[test]
#[ignore = "needs a Vulkan device"]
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
#[ignore = "needs a Vulkan device"]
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
#[ignore = "needs a Vulkan device"]
fn the_memory_limit_is_enforced_and_freed_memory_comes_back() {
    let backend = open_with(&Options { memory_limit: Some(10 << 20), ..Options::default() }, |_| ());
    let (idle, allocate) =
        (backend.statistics().allocated_bytes, || Buffer::new(&backend.buffer_type(), 5 << 20));
    let held = allocate().unwrap();
    assert_eq!(allocate().unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(held);
    assert_eq!(backend.statistics().allocated_bytes, idle);
    allocate().unwrap();
}

#[test]
#[ignore = "needs a Vulkan device"]
fn pipelines_are_kept_on_disk_and_a_damaged_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options { cache_dir: Some(folder.path().join("new")), ..Options::default() };
    let square = || {
        compute(open_with(&options, |_| ()), |backend| {
            filled(backend, DType::F32, &[3], |at| at as f32).and_then(|x| x.mul(&x))
        })
    };
    assert_eq!(square(), [0.0, 1.0, 4.0]);
    let file = std::fs::read_dir(folder.path().join("new")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(&file, [0xff; 100]).unwrap();
    assert_eq!(square(), [0.0, 1.0, 4.0]);
    assert_ne!(std::fs::read(&file).unwrap(), [0xff; 100]);
}

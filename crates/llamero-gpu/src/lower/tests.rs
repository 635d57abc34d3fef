//! Lowering without a device: what the dispatch list looks like, and that every kernel in it compiles.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use llamero_tensor::backend::{Bindings, Node, Program, host_buffer_type};
use llamero_tensor::{
    Backend, Buffer, BufferType, DType, Device, DeviceKind, Graph, PageTable, Result, RopeStyle, Scheduler,
    Tensor, Unary, conformance,
};

use crate::capabilities::{Capabilities, CooperativeMatrix, Features, Limits};
use crate::dispatch::{Dispatch, Kernel, SUBMISSION_WORK, submissions};

/// Keeps the dispatches that it is asked to compile, and runs nothing.
struct Recorder {
    device: Device,
    capabilities: Capabilities,
    dispatches: Mutex<Vec<Dispatch>>,
}

struct Idle;

impl Program for Idle {
    fn run(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Backend for Recorder {
    fn device(&self) -> &Device {
        &self.device
    }
    fn buffer_type(&self) -> Arc<dyn BufferType> {
        host_buffer_type()
    }
    fn supports(&self, node: &Node) -> bool {
        super::supports(&self.capabilities, node)
    }
    fn fuse(&self, nodes: &[Node]) -> usize {
        super::fuse(&self.capabilities, nodes)
    }
    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        let scratch = Buffer::new(&host_buffer_type(), super::SCRATCH_BYTES)?;
        self.dispatches.lock().unwrap().extend(super::lower(&self.capabilities, steps, bindings, &scratch)?);
        Ok(Box::new(Idle))
    }
}

fn record(features: Features, work: impl FnOnce(Arc<dyn Backend>)) -> Vec<Dispatch> {
    let limits = Limits {
        max_allocation: 1 << 32,
        max_binding: 128 << 20,
        binding_alignment: 64,
        shared_memory: 32 << 10,
        subgroup_size: 32,
    };
    let device = Device::new("Recorder", "", DeviceKind::Gpu);
    let recorder = Arc::new(Recorder {
        device,
        capabilities: Capabilities { features, limits },
        dispatches: Mutex::default(),
    });
    work(recorder.clone());
    std::mem::take(&mut recorder.dispatches.lock().unwrap())
}

fn every_feature(tile: u32) -> Features {
    Features {
        subgroups: true,
        integer_dot: true,
        cooperative_matrix: Some(CooperativeMatrix { tile, subgroup_size: 32 }),
    }
}

/// One layer of Llama 2 7B. Host memory is committed only when touched, so this costs nothing.
fn layer(weights: DType, state: DType, tokens: usize, cells: usize) -> Result<Graph> {
    let (new, norm) = (Tensor::new, |x: &Tensor| x.rms_norm(Some(&Tensor::new(DType::F32, &[4096])?), 1e-5));
    let project = |x: &Tensor, rows: usize| new(weights, &[x.shape()[0], rows])?.matmul(x);
    let per_token = || new(DType::I32, &[tokens]);
    let (x, table, slots) =
        (new(DType::F32, &[4096, tokens])?, new(DType::F32, &[128, tokens])?, per_token()?);
    let pages =
        PageTable { positions: per_token()?, starts: per_token()?, pages: new(DType::I32, &[cells / 32])? };

    let normed = norm(&x)?;
    let [q, k, v] = [(); 3].map(|()| project(&normed, 4096)?.reshape(&[128, 32, tokens]));
    let (q, k) = (q?.rope(&table, RopeStyle::Adjacent)?, k?.rope(&table, RopeStyle::Adjacent)?);
    let [keys, values] =
        [k, v?].map(|rows| new(state, &[128, cells, 32])?.set_rows(&rows.permute([0, 2, 1, 3])?, &slots));
    let mixed = q.paged_attention(&keys?, &values?, &pages, 0.1)?.reshape(&[4096, tokens])?;
    let x = project(&mixed, 4096)?.add(&x)?;
    let normed = norm(&x)?;
    let hidden = project(&normed, 11008)?.gated(Unary::Silu, &project(&normed, 11008)?)?;
    Graph::new([&project(&hidden, 4096)?.add(&x)?])
}

fn lower_layer(
    features: Features,
    weights: DType,
    state: DType,
    tokens: usize,
    cells: usize,
) -> Vec<Dispatch> {
    record(features, |backend| {
        drop(Scheduler::new([backend]).plan(&layer(weights, state, tokens, cells).unwrap()).unwrap())
    })
}

#[test]
fn a_layer_decodes_in_nine_dispatches_and_six_barriers() {
    for features in [Features::default(), every_feature(16)] {
        let dispatches = lower_layer(features, DType::Q4_0, DType::F16, 1, 4096);
        assert_eq!(dispatches.len(), 9);
        assert_eq!(dispatches.iter().filter(|dispatch| dispatch.barrier).count(), 6);
        assert_eq!(submissions(&dispatches).len(), 1);
    }
}

#[test]
fn a_long_prompt_is_cut_into_short_submissions_and_small_bindings() {
    let dispatches = lower_layer(every_feature(16), DType::F32, DType::F16, 2048, 32_768);
    for dispatch in &dispatches {
        assert!(dispatch.ranges().all(|(_, range)| range.len() <= 128 << 20 && range.start % 64 == 0));
        assert!(dispatch.grid.iter().all(|groups| (1..=65_535).contains(groups)));
    }
    let cuts = submissions(&dispatches);
    assert_eq!(
        cuts.iter().flat_map(Clone::clone).collect::<Vec<_>>(),
        (0..dispatches.len()).collect::<Vec<_>>()
    );
    assert!(
        cuts.iter().all(|cut| dispatches[cut.clone()].iter().map(|dispatch| dispatch.work).sum::<u64>()
            <= SUBMISSION_WORK)
    );
    let matmul_work = 2 * 2048 * (4 * 4096 * 4096 + 3 * 4096 * 11008);
    assert!(cuts.len() as u64 >= matmul_work / SUBMISSION_WORK);
}

/// The kernels of the conformance suite and of whole layers, with no feature and with all at both tile sizes.
fn variants() -> HashSet<Kernel> {
    let mut kernels = HashSet::new();
    for features in [Features::default(), every_feature(8), every_feature(16)] {
        let mut dispatches = record(features, |backend| drop(conformance::run(backend)));
        for (index, &weights) in DType::ALL.iter().filter(|&&dtype| crate::wgsl::can_read(dtype)).enumerate()
        {
            let state = [DType::F16, DType::Q8_0, DType::Q4_0, DType::BF16, DType::F32][index % 5];
            dispatches.extend(
                [1, 64].into_iter().flat_map(|tokens| lower_layer(features, weights, state, tokens, 1024)),
            );
        }
        assert!(
            dispatches.iter().all(|dispatch| dispatch.arguments.len() <= 32 && dispatch.views.len() < 10)
        );
        kernels.extend(dispatches.into_iter().map(|dispatch| dispatch.kernel));
    }
    kernels
}

#[test]
fn every_variant_compiles() {
    let kernels = variants();
    assert!(kernels.len() > 100);
    for kernel in kernels {
        crate::vulkan::spirv::compile(&kernel).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
#[ignore = "needs spirv-val"]
fn every_variant_is_valid_spirv() {
    let (file, kernels) = (tempfile::NamedTempFile::new().unwrap(), variants());
    for kernel in &kernels {
        std::fs::write(&file, bytemuck::cast_slice(&crate::vulkan::spirv::compile(kernel).unwrap())).unwrap();
        let verdict = std::process::Command::new("spirv-val")
            .args(["--target-env", "vulkan1.2"])
            .arg(file.path())
            .output()
            .unwrap();
        assert!(verdict.status.success(), "{kernel:?}: {}", String::from_utf8_lossy(&verdict.stderr));
    }
    println!("{} variants are valid", kernels.len());

    // The validator does not check that barriers order shared memory under Vulkan's memory model.
    let cooperative = kernels.iter().find(|kernel| kernel.subgroup_size.is_some()).unwrap();
    std::fs::write(&file, bytemuck::cast_slice(&crate::vulkan::spirv::compile(cooperative).unwrap()))
        .unwrap();
    let text =
        String::from_utf8(std::process::Command::new("spirv-dis").arg(file.path()).output().unwrap().stdout)
            .unwrap();
    let accesses: Vec<_> = text
        .lines()
        .filter(|line| line.contains("MatrixLoadKHR") || line.contains("MatrixStoreKHR"))
        .collect();
    assert!(
        accesses.len() == 8 && accesses.iter().all(|line| line.contains("NonPrivatePointer")),
        "{accesses:?}"
    );
}

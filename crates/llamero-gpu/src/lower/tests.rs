//! Lowering without a device: what the dispatch list looks like, and that every kernel in it compiles.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex};

use llamero_tensor::backend::{Bindings, Node, Program, host_buffer_type};
use llamero_tensor::{
    Backend, BufferType, DType, DeltaInputs, Device, DeviceKind, Error, ErrorKind, Graph, PageTable, Result,
    RopeStyle, Scheduler, SlotTable, Tensor, Unary, conformance,
};

use crate::capabilities::{Capabilities, CooperativeMatrix, Features, Language, Limits};
use crate::dispatch::{Dispatch, Kernel, Template, submissions};

/// Keeps the dispatches that it is asked to compile, with each of some sets of features, and runs nothing.
struct Recorder {
    device: Device,
    capabilities: Vec<Capabilities>,
    dispatches: Mutex<Vec<Dispatch>>,
}

struct Idle;

impl Program for Idle {
    fn run(&mut self) -> Result<()> {
        Err(Error::new(ErrorKind::Device, "a recorder runs nothing"))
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
        super::supports(&self.capabilities[0], node)
    }
    fn fuse(&self, nodes: &[Node]) -> usize {
        super::fuse(&self.capabilities[0], nodes)
    }
    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        let workspace = super::Workspace::new(&host_buffer_type(), self.capabilities[0].features)?;
        for capabilities in &self.capabilities {
            let dispatches =
                super::lower(capabilities, steps, bindings, &workspace, |_| Ok(capabilities.features))?;
            self.dispatches.lock().unwrap().extend(dispatches);
        }
        Ok(Box::new(Idle))
    }
}

fn record(language: Language, features: &[Features], work: impl FnOnce(Arc<dyn Backend>)) -> Vec<Dispatch> {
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
        capabilities: features.iter().map(|&features| Capabilities { features, limits, language }).collect(),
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
        tensor_cores: false,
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
    record(Language::Wgsl, &[features], |backend| plan(&backend, layer(weights, state, tokens, cells)))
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
fn matrices_that_share_an_input_round_it_once_for_the_tensor_cores() {
    use Template::*;
    let features = Features { tensor_cores: true, ..Features::default() };
    let graph = layer(DType::Q4_0, DType::F16, 512, 4096);
    let dispatches = record(Language::Cuda, &[features], |backend| plan(&backend, graph));
    let count = |template| dispatches.iter().filter(|dispatch| dispatch.kernel.template == template).count();
    assert_eq!([Round, MatMulTensor, Attention].map(count), [4, 7, 1]);
}

#[test]
fn a_long_prompt_is_cut_into_short_submissions_and_small_bindings() {
    // Windows resets a device after two seconds, and a slow integrated GPU does 50 GOP/s.
    const MOST_WORK: u64 = 2 * 50_000_000_000;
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
            <= MOST_WORK)
    );
    let matmul_work = 2 * 2048 * (4 * 4096 * 4096 + 3 * 4096 * 11008);
    assert!(cuts.len() as u64 >= matmul_work / MOST_WORK);
}

/// The feed-forward layer of Qwen3 30B-A3B.
fn experts(weights: DType, tokens: usize) -> Result<Graph> {
    let x = Tensor::new(DType::F32, &[2048, tokens])?;
    let scores = Tensor::new(DType::F32, &[2048, 128])?.matmul(&x)?;
    let choices = scores.top_k(8)?;
    let project =
        |x: &Tensor, rows| Tensor::new(weights, &[x.shape()[0], rows, 128])?.routed_matmul(x, &choices);
    let shared = x.reshape(&[2048, 1, tokens])?;
    let hidden = project(&shared, 768)?.gated(Unary::Silu, &project(&shared, 768)?)?;
    Graph::new([&project(&hidden, 2048)?.blend(&scores, &choices)?.add(&x)?])
}

/// What lies between the projections of a gated delta net.
fn delta_net(tokens: usize) -> Result<Graph> {
    let new = |shape: &[usize]| Tensor::new(DType::F32, shape);
    let slots = Tensor::new(DType::I32, &[tokens])?;
    let slots = SlotTable { sources: slots.clone(), targets: slots };
    let (convolved, history) =
        new(&[4096, tokens])?.causal_conv(&new(&[4096, 4])?, &new(&[4096, 3, 4])?, &slots)?;
    let inputs = DeltaInputs {
        values: convolved.unary(Unary::Silu)?.reshape(&[128, 32, tokens])?,
        queries: new(&[128, 16, tokens])?,
        keys: new(&[128, 16, tokens])?,
        decays: new(&[32, tokens])?.add(&new(&[32])?)?.unary(Unary::Softplus)?.mul(&new(&[32])?)?,
        rates: new(&[32, tokens])?,
    };
    let (recalled, memory) = new(&[128, 128, 32, 4])?.delta_rule(&inputs, &slots)?;
    let normed = recalled.rms_norm(Some(&new(&[128])?), 1e-6)?.reshape(&[4096, tokens])?;
    Graph::new([&new(&[4096, tokens])?.gated(Unary::Silu, &normed)?, &history, &memory])
}

fn plan(backend: &Arc<dyn Backend>, graph: Result<Graph>) {
    Scheduler::new([backend.clone()]).plan(&graph.unwrap()).unwrap();
}

fn templates(graph: Result<Graph>) -> Vec<Template> {
    let dispatches = record(Language::Wgsl, &[Features::default()], |backend| plan(&backend, graph));
    dispatches.iter().map(|dispatch| dispatch.kernel.template).collect()
}

#[test]
fn experts_take_five_dispatches_for_a_token_and_one_sorting_for_a_prompt() {
    use Template::*;
    assert_eq!(templates(experts(DType::Q4K, 1)), [MatVec, Rank, MatVec, MatVec, Blend]);
    assert_eq!(
        templates(experts(DType::Q4K, 512)),
        [MatMul, Rank, Route, MatMul, MatMul, Elementwise, MatMul, Blend]
    );
}

#[test]
fn a_recurrent_pair_is_one_dispatch_and_elementwise_ops_ride_along() {
    use Template::*;
    for tokens in [1, 512] {
        assert_eq!(templates(delta_net(tokens)), [Convolve, Elementwise, Delta, Norm]);
    }
}

/// The cases of the conformance suite that are declined, and the kernels of the others and of whole layers, with each
/// set of `features`.
pub(crate) fn survey(language: Language, features: &[Features]) -> (Vec<String>, Vec<Kernel>) {
    let mut declined = Vec::new();
    let dispatches = record(language, features, |backend| {
        declined = conformance::run(backend.clone()).unsupported;
        for (index, &weights) in DType::ALL.iter().filter(|&&dtype| super::can_read(dtype)).enumerate() {
            let state = [DType::F16, DType::Q8_0, DType::Q4_0, DType::BF16, DType::F32][index % 5];
            for tokens in [1, 4, 128] {
                plan(&backend, layer(weights, state, tokens, 1024));
                plan(&backend, experts(weights, tokens));
            }
        }
        plan(&backend, delta_net(1));
    });
    assert!(dispatches.iter().all(|dispatch| dispatch.arguments.len() <= 32 && dispatch.views.len() < 10));
    let mut seen = HashSet::new();
    let kernels = dispatches.into_iter().map(|dispatch| dispatch.kernel);
    (declined, kernels.filter(|kernel| seen.insert(kernel.clone())).collect())
}

/// That of WGSL, with no feature and with all at both tile sizes.
pub(crate) static SURVEY: LazyLock<(Vec<String>, Vec<Kernel>)> =
    LazyLock::new(|| survey(Language::Wgsl, &[Features::default(), every_feature(8), every_feature(16)]));

/// Those of `kernels` that are the first with some value of a template's define, or with some type and alignment.
pub(crate) fn novel(kernels: &[Kernel]) -> impl Iterator<Item = &Kernel> {
    let (mut defines, mut operands) = (HashSet::new(), HashSet::new());
    kernels.iter().filter(move |kernel| {
        let known = defines.len() + operands.len();
        defines.extend(kernel.defines.iter().map(|define| (kernel.template, define)));
        operands.extend(kernel.slots.iter().map(|slot| (slot.dtype, slot.alignment)));
        defines.len() + operands.len() > known
    })
}

#[test]
fn no_op_of_a_model_is_declined() {
    let needed = [
        "matmul",
        "routed",
        "blend",
        "choose",
        "attention",
        "causal conv",
        "delta rule",
        "rope Adjacent",
        "rope Halves",
        "rms_norm 576",
        "layer_norm 301",
        "swiglu",
        "projections",
        "gate and up",
        "feed-forward",
    ];
    let functions = ["Silu", "Sigmoid", "Tanh", "Softplus", "Gelu", "Affine", "Clamp"];
    let stores = ["f32", "f16", "bf16", "q8_0", "q4_0"].map(|dtype| format!("set_rows {dtype}"));
    let is_needed = |name: &&String| {
        needed.iter().chain(&functions).any(|op| name.starts_with(op))
            || stores.contains(name)
            || (name.starts_with("get_rows") && name.ends_with("weight"))
    };
    assert_eq!(SURVEY.0.iter().find(is_needed), None);
}

/// Compiling them all takes long, and is left to the next test.
#[test]
fn every_flag_of_every_template_and_every_type_compiles() {
    let compile = |kernel| crate::vulkan::spirv::compile(kernel).unwrap_or_else(|error| panic!("{error}"));
    assert!(Vec::from_iter(novel(&SURVEY.1).map(compile)).len() > 60);
}

#[test]
#[ignore = "needs spirv-val"]
fn every_variant_is_valid_spirv() {
    let (file, kernels) = (tempfile::NamedTempFile::new().unwrap(), &SURVEY.1);
    for kernel in kernels {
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

//! That every kernel translates to Metal's language, and what only this executor has to get right.

use std::sync::Arc;

use llamero_tensor::{Buffer, DType, ErrorKind, Tensor, Transfer, copy_n, get_n, set_n};
use naga::back::msl;
use naga::valid::{ShaderStages, SubgroupOperationSet, ValidationFlags, Validator};
use naga::{AddressSpace, ResourceBinding};

use super::Metal;
use super::mover::{MOVER, WINDOW_BYTES};
use super::pipeline::Source;
use super::queue::TALLY;
use crate::allowance::Allowance;
use crate::backend::Executor;
use crate::device::{Api, Handle};
use crate::lower::tests::{SURVEY, novel};

/// Translates as wgpu would for macOS 11, the first that Apple silicon ran, and checks Metal's limits.
fn assert_translates(source: &Source) {
    let module = source.module().unwrap_or_else(|error| panic!("{error}"));
    let analysis = Validator::new(ValidationFlags::all(), msl::supported_capabilities())
        .subgroup_stages(ShaderStages::COMPUTE)
        .subgroup_operations(SubgroupOperationSet::all())
        .validate(&module)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source.text)));

    // The arguments take the first slot, and the sizes of the buffers the last.
    let first = u32::from(source.arguments > 0);
    let slot = |binding| {
        let buffer = Some((first + binding) as u8);
        (
            ResourceBinding { group: 0, binding },
            msl::BindTarget { buffer, mutable: true, ..Default::default() },
        )
    };
    let resources = msl::EntryPointResources {
        resources: (0..source.bindings).map(slot).collect(),
        immediates_buffer: (first > 0).then_some(0),
        sizes_buffer: Some((first + source.bindings) as u8),
    };
    let options = msl::Options {
        lang_version: (2, 3),
        per_entry_point_map: [("main".to_owned(), resources)].into(),
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..msl::Options::default()
    };
    let (text, translation) = msl::write_string(&module, &analysis, &options, &Default::default())
        .unwrap_or_else(|error| panic!("{}: {error}", source.name));
    let [Ok(entry)] = &translation.entry_point_names[..] else {
        panic!("{}: {:?}", source.name, translation.entry_point_names)
    };
    assert!(text.contains(&format!("kernel void {entry}(")), "{text}");
    assert_eq!(text.contains("simdgroup_multiply_accumulate"), source.subgroup_size.is_some(), "{text}");
    // wgpu leaves fast math on, under which these mean nothing.
    assert!(!["INFINITY", "NAN", "isnan", "isinf"].iter().any(|word| text.contains(word)), "{text}");

    let shared = module.global_variables.iter().filter(|(_, global)| global.space == AddressSpace::WorkGroup);
    let sizes = shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()));
    assert!(sizes.map(|size| size.next_multiple_of(16)).sum::<u32>() <= 32 << 10, "{}", source.name);
}

/// wgpu offers only tiles of 8 on Metal.
fn kernels() -> impl Iterator<Item = &'static crate::dispatch::Kernel> {
    SURVEY.1.iter().filter(|kernel| !kernel.defines.contains(&("UNIT".to_owned(), 16)))
}

/// Translating them all takes long, and is left to the next test.
#[test]
fn every_flag_of_every_template_and_every_type_translates_to_msl() {
    [MOVER, TALLY].iter().for_each(assert_translates);
    let all = Vec::from_iter(kernels().cloned());
    assert!(novel(&all).map(Source::from).inspect(assert_translates).count() > 60);
}

#[test]
#[ignore = "slow"]
fn every_variant_translates_to_msl() {
    let all = kernels().map(Source::from).chain([MOVER, TALLY]);
    let count = all.inspect(assert_translates).count();
    println!("{count} variants translate");
    assert!(count > 500);
}

fn open() -> Metal {
    let info = Api::Metal.devices().unwrap().remove(0);
    let Handle::Metal(adapter) = &info.handle else { panic!("{} is not of Metal", info.name) };
    Metal::open(&info, adapter, &Allowance::new(None)).unwrap()
}

fn bytes(buffer: &Buffer, offset: usize, len: usize) -> Tensor {
    Tensor::in_buffer(buffer, offset, DType::I8, &[len]).unwrap()
}

fn new_bytes(metal: &Metal, len: usize) -> Tensor {
    bytes(&Buffer::new(&metal.buffer_type(), len).unwrap(), 0, len)
}

#[test]
#[ignore = "needs a GPU"]
fn wgpu_moves_bytes_at_any_alignment_within_a_buffer_and_across_windows() {
    const LEN: usize = 300 << 10;
    let (metal, mut random) = (open(), fastrand::Rng::with_seed(1));
    let buffer = Buffer::new(&metal.buffer_type(), WINDOW_BYTES + LEN).unwrap();
    let [near, far] = [0, WINDOW_BYTES - LEN / 2].map(|offset| bytes(&buffer, offset, LEN));
    let (data, mut read): (Vec<_>, _) = ((0..LEN).map(|_| random.u8(1..)).collect(), vec![0; LEN]);

    // Pieces share words, and are more than one grid holds. Gaps must stay zero.
    let (mut pieces, mut expected, mut at) = (Vec::new(), vec![0; LEN], 0);
    while at + 9000 < LEN {
        let (len, from) =
            (if pieces.len() % 20_000 == 0 { 8999 } else { random.usize(1..5) }, random.usize(..999));
        pieces.push(Transfer { tensor: &near, offset: at, data_offset: from, len });
        expected[at..][..len].copy_from_slice(&data[from..][..len]);
        at += len + random.usize(..2);
    }
    assert!(pieces.len() > 65_535);
    set_n(&pieces, &data).unwrap();
    near.get_bytes(0, &mut read).unwrap();
    assert!(read == expected);

    let mut copied = vec![0; LEN];
    for (from, to, len) in [(0, 0, LEN), (1, 2, LEN - 7), (7, 4, LEN - 9), (2, LEN / 2 - 1, 3)] {
        copy_n(&[(&near.slice(0, from..from + len).unwrap(), &far.slice(0, to..to + len).unwrap())]).unwrap();
        copied[to..][..len].copy_from_slice(&expected[from..][..len]);
        let halves = [(0, 5), (5, LEN - 5)];
        get_n(
            &halves.map(|(at, len)| Transfer { tensor: &far, offset: at, data_offset: at, len }),
            &mut read,
        )
        .unwrap();
        assert!(read == copied, "from {from} to {to}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn wgpu_takes_any_number_of_uploads_before_a_read() {
    let tensor = new_bytes(&open(), 1000);
    let (data, mut read): (Vec<_>, _) = ((0..1000).map(|at| (at % 251) as u8).collect(), vec![0; 1000]);
    data.iter().enumerate().for_each(|(at, &byte)| tensor.set_bytes(at, &[byte]).unwrap());
    tensor.get_bytes(0, &mut read).unwrap();
    assert_eq!(read, data);
}

#[test]
#[ignore = "needs a GPU"]
fn wgpu_refusals_are_errors_and_leave_the_device_usable() {
    let metal = open();
    let too_large = metal.gpu.max_allocation + 4096;
    assert!(metal.allocate(too_large, too_large).is_err());
    assert_eq!(metal.gpu.allowance.taken(), 0);
    let (tensor, mut read) = (new_bytes(&metal, 3), [9; 3]);
    tensor.set_bytes(1, &[7]).unwrap();
    tensor.get_bytes(0, &mut read).unwrap();
    assert_eq!(read, [0, 7, 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn wgpu_losing_the_device_or_a_submission_fails_every_later_call() {
    let mishaps: [fn(&Arc<super::Gpu>); 2] =
        [|gpu| gpu.device.handle.destroy(), |gpu| gpu.queue().statistics.submissions += 1];
    for mishap in mishaps {
        let metal = open();
        let [first, second] = [(); 2].map(|()| new_bytes(&metal, 10));
        first.set_bytes(0, &[1; 10]).unwrap();
        mishap(&metal.gpu);
        let outcomes = [
            first.get_bytes(0, &mut [0; 10]),
            first.get_bytes(0, &mut [0; 8]),
            first.set_bytes(0, &[1; 10]),
            copy_n(&[(&first, &second)]),
            metal.allocate(10, 10).map(drop),
        ];
        assert_eq!(outcomes.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::Device; 5]);
    }
}

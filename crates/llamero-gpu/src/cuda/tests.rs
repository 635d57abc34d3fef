//! Compiling the kernels for real cards, which needs NVRTC and no driver.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::discover::FEATURES;
use super::functions::side_by_side;
use super::kernels;
use super::nvrtc::Nvrtc;
use crate::capabilities::{Features, Language};
use crate::dispatch::{Kernel, Template};
use crate::lower::tests::{novel, survey};

fn every_kernel() -> Vec<Kernel> {
    let (mut sources, mut all) = (HashSet::new(), survey(Language::Cuda, &[FEATURES, Features::default()]).1);
    all.retain(|kernel| sources.insert(kernels::source(kernel)));
    all
}

/// Fails on a kernel that does not compile, or that keeps anything but the sine's slow path in local memory.
fn compile(all: &[Kernel], archs: &[i32]) {
    let nvrtc = Arc::new(Nvrtc::find(13).unwrap());
    let jobs = Vec::from_iter(all.iter().flat_map(|kernel| archs.iter().map(move |&arch| (kernel, arch))));
    let compiled = side_by_side(&jobs, |&(kernel, arch)| {
        let outcome = nvrtc.targeting(arch).compile_with(&kernels::source(kernel), &["--ptxas-options=-v"]);
        let (image, log) = outcome.unwrap_or_else(|error| panic!("{kernel:?}: {error}"));
        assert!(image.starts_with(b"\x7fELF"), "not assembled for sm_{arch}");
        (kernel, arch, log)
    });
    let (mut registers, mut spilling) = (BTreeMap::new(), Vec::new());
    for (kernel, arch, log) in compiled {
        let number = |unit: &str| -> u32 {
            log.split_once(unit).unwrap().0.rsplit(' ').next().unwrap().parse().unwrap()
        };
        let most = registers.entry((kernel.template.file(), arch)).or_insert(0);
        *most = number(" registers").max(*most);
        if number(" bytes spill stores") > 0
            || (number(" bytes stack frame") > 0 && kernel.template != Template::RopeTable)
        {
            let types = Vec::from_iter(kernel.slots.iter().map(|slot| (slot.dtype, slot.alignment)));
            spilling
                .push(format!("{:?} {:?} {types:?} on sm_{arch}: {log}", kernel.template, kernel.defines));
        }
    }
    println!("{} variants compile. The most registers: {registers:?}", all.len());
    assert!(spilling.is_empty(), "{}", spilling.join("\n"));
}

#[test]
#[ignore = "needs NVRTC"]
fn every_flag_and_type_assembles_without_spills() {
    let all = every_kernel();
    let some = Vec::from_iter(novel(&all).cloned());
    compile(&some, &[75, 90]);
}

#[test]
#[ignore = "needs NVRTC"]
fn every_variant_assembles_without_spills() {
    compile(&every_kernel(), &[75, 90]);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_copy_kernel_assembles_and_an_unknown_card_gets_ptx() {
    let nvrtc = Arc::new(Nvrtc::find(13).unwrap());
    let image = |arch| nvrtc.targeting(arch).compile_with(kernels::COPY, &[]).unwrap().0;
    assert!(image(75).starts_with(b"\x7fELF") && image(90).starts_with(b"\x7fELF"));
    assert!(String::from_utf8(image(990)).unwrap().contains(".entry run"));
}

//! The conformance suite, on every instruction set that this processor has, or on the one that `LLAMERO_ISA` names.

use std::sync::Arc;

use llamero_cpu::{Cpu, CpuOptions, Isa};
use llamero_tensor::conformance;

#[test]
fn every_instruction_set_agrees_with_the_reference() {
    let named = std::env::var("LLAMERO_ISA").ok().filter(|name| !name.is_empty());
    for isa in named.map_or_else(Isa::available, |name| vec![name.parse().unwrap()]) {
        for (threads, keep_packed) in [(3, true), (1, false)] {
            let cpu = Cpu::new(CpuOptions { threads, isa: Some(isa), keep_packed }).unwrap();
            let report = conformance::run(Arc::new(cpu));
            println!("{isa}, {threads} threads: {report}");
            assert!(report.failed.is_empty() && report.unsupported.is_empty(), "{:?}", report.unsupported);
        }
    }
}

//! The mock device, and the conformance suite's power to tell a good back end from a bad one.

use std::any::Any;
use std::sync::Arc;

use llamero_tensor::backend::{Bindings, Node, Program, Region};
use llamero_tensor::mock::{Call, Mock, MockOptions};
use llamero_tensor::{
    Backend, Binary, Buffer, BufferType, DType, Device, ErrorKind, GraphAllocator, Op, Reference, Result,
    conformance,
};

use crate::support::{filled, graph, kind, values, vectors};

#[test]
fn the_mock_conforms() {
    let report = conformance::run(Mock::with_options(MockOptions::default().fused_nodes(3)));
    assert!(report.passed > 0 && report.failed.is_empty() && report.unsupported.is_empty(), "{report}");
}

#[test]
fn computing_is_counted_as_runs_and_not_as_transfers() {
    let mock = Mock::new();
    let x = filled(&mock.buffer_type(), &[1.0, 2.0]);
    let sum = x.add(&x).unwrap();
    let counts = mock.take_counts();
    assert_eq!((counts.allocations, counts.uploads.calls, counts.uploads.bytes), (1, 1, 8));

    let mut plan = GraphAllocator::new(mock.clone()).allocate(&graph(&sum)).unwrap();
    (0..2).for_each(|_| plan.run().unwrap());
    let counts = mock.take_counts();
    assert_eq!((counts.allocations, counts.compiles, counts.runs, counts.transfers()), (1, 1, 2, 0));
    assert_eq!(values(&sum), [2.0, 4.0]);
}

#[test]
fn capacity_bounds_the_live_buffers() {
    let memory = Mock::with_options(MockOptions::default().capacity(100)).buffer_type();
    let held = Buffer::new(&memory, 60).unwrap();
    assert_eq!(kind(Buffer::new(&memory, 41)), ErrorKind::OutOfMemory);
    drop(held);
    Buffer::new(&memory, 100).unwrap();
}

#[test]
fn a_failure_comes_once_at_its_turn_unless_cancelled() {
    let mock = Mock::new();
    let [tensor] = vectors(&mock.buffer_type(), DType::I8, [1]);
    mock.fail(Call::Upload, 2);
    assert_eq!([(); 4].map(|()| tensor.set(&[1i8]).is_ok()), [true, true, false, true]);
    mock.fail(Call::Upload, 0);
    mock.cancel_failures();
    tensor.set(&[1i8]).unwrap();
}

/// A back end that adds where it should subtract, and forgets all but the first row of a 2-D upload.
struct Faulty(Reference, Arc<dyn BufferType>);

struct FaultyMemory(Arc<dyn BufferType>);

impl BufferType for FaultyMemory {
    fn name(&self) -> &str {
        "Faulty"
    }

    fn alignment(&self) -> usize {
        4
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        self.0.allocate(size)
    }

    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()> {
        let mut regions = regions.to_vec();
        regions.iter_mut().for_each(|region| region.span.rows = 1);
        self.0.upload(&regions, host)
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        self.0.download(regions, host)
    }
}

impl Backend for Faulty {
    fn device(&self) -> &Device {
        self.0.device()
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.1.clone()
    }

    fn supports(&self, node: &Node) -> bool {
        matches!(node.op, Op::Binary(_))
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        let mut nodes = steps.concat();
        for node in nodes.iter_mut().filter(|node| node.op == Op::Binary(Binary::Sub)) {
            node.op = Op::Binary(Binary::Add);
        }
        Reference::interpret(&[&nodes], bindings)
    }
}

#[test]
fn the_suite_names_what_a_faulty_back_end_gets_wrong() {
    let memory = Arc::new(FaultyMemory(Mock::new().buffer_type()));
    let report = conformance::run(Arc::new(Faulty(Reference::new(), memory)));
    let names = |cases: &[String], start: &str| cases.iter().any(|case| case.starts_with(start));
    assert!(names(&report.failed, "Sub with") && names(&report.failed, "strided set"), "{report}");
    assert!(!names(&report.failed, "Add with") && names(&report.unsupported, "matmul"), "{report}");
}

//! An overlap checker that knows nothing of the allocator. It sees only what back ends are given.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use llamero_tensor::backend::{Bindings, Layout, Node, Program};
use llamero_tensor::{Backend, BufferType, Device, Result};

/// A step's use of a storage.
struct Touch {
    storage: usize,
    buffer: usize,
    layout: Layout,
    writes: bool,
}

struct Step {
    touches: Vec<Touch>,
    /// It is a single op that may write over an input that is laid out like its output.
    elementwise: bool,
}

/// The steps of one plan, over all its back ends, in running order.
#[derive(Clone, Default)]
pub struct Trace(Arc<Mutex<Vec<Step>>>);

/// A back end that adds what it compiles to a trace.
pub struct Traced(pub Arc<dyn Backend>, pub Trace);

impl Backend for Traced {
    fn device(&self) -> &Device {
        self.0.device()
    }

    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.0.buffer_type()
    }

    fn supports(&self, node: &Node) -> bool {
        self.0.supports(node)
    }

    fn fuse(&self, nodes: &[Node]) -> usize {
        self.0.fuse(nodes)
    }

    fn compile(&self, steps: &[&[Node]], bindings: &Bindings) -> Result<Box<dyn Program>> {
        for step in steps {
            let mut touches = Vec::new();
            for node in *step {
                for (index, operand) in node.operands().enumerate() {
                    // Results inside a fused step have no memory. The mock checks that no others lack it.
                    let Ok((buffer, layout)) = bindings.locate(operand) else { continue };
                    assert!(layout.extent().end <= buffer.size());
                    let writes = index == node.inputs.len();
                    touches.push(Touch { storage: operand.storage, buffer: buffer.id(), layout, writes });
                }
            }
            let elementwise = step.len() == 1 && step[0].op.is_elementwise();
            self.1.0.lock().unwrap().push(Step { touches, elementwise });
        }
        self.0.compile(steps, bindings)
    }
}

fn meet(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// How often memory was shared in each of the two allowed ways.
#[derive(Debug, Default)]
pub struct Sharing {
    pub after_death: usize,
    pub in_place: usize,
}

impl Trace {
    /// Checks every pair of storages: they share bytes only if one has been used for the last time when the other
    /// is first used, or if an elementwise op hands the bytes from one to the other.
    pub fn check(&self, sharing: &mut Sharing) {
        let steps = std::mem::take(&mut *self.0.lock().unwrap());
        let mut uses = BTreeMap::<usize, Vec<(usize, &Touch)>>::new();
        for (time, step) in steps.iter().enumerate() {
            step.touches.iter().for_each(|touch| uses.entry(touch.storage).or_default().push((time, touch)));
        }
        let mut uses: Vec<_> = uses.into_values().collect();
        uses.sort_by_key(|uses| (uses[0].0, uses[0].1.writes));

        for (index, younger) in uses.iter().enumerate() {
            for older in &uses[..index] {
                let clash = |a: &Touch, b: &Touch| {
                    a.buffer == b.buffer && meet(&a.layout.extent(), &b.layout.extent())
                };
                if !older.iter().any(|(_, a)| younger.iter().any(|(_, b)| clash(a, b))) {
                    continue;
                }
                let ((birth, first), death) = (younger[0], older[older.len() - 1].0);
                if death < birth {
                    sharing.after_death += 1;
                    continue;
                }
                let alike = older.iter().all(|(time, touch)| *time < birth || touch.layout == first.layout);
                let handed_over = death == birth && steps[birth].elementwise && first.writes && alike;
                assert!(
                    handed_over,
                    "storages {} and {} overlap at step {birth}",
                    older[0].1.storage, first.storage
                );
                sharing.in_place += 1;
            }
        }
    }
}

//! Cases for transfers: seeded batches at every alignment, against plain byte arrays.

use std::ops::Range;
use std::sync::Arc;

use super::{Fixture, Suite};
use crate::backend::host_buffer_type;
use crate::{
    BufferType, Context, DType, RangeCopy, Result, Strided, Tensor, Transfer, copy_ranges, get_n, set_n,
};

const SIZE: usize = 1000;

type Case = fn(&mut Tensors) -> Result<()>;

pub(super) fn run(suite: &mut Suite) {
    let cases: [(&str, Case); 4] =
        [("set_n", scatter), ("copy_ranges", copy), ("strided set", strided), ("memset and clear", fill)];
    for (name, case) in cases {
        for (memory, other) in
            [("device", suite.backend.buffer_type()), ("device and host", host_buffer_type())]
        {
            let outcome = Tensors::new([suite.backend.buffer_type(), other]).and_then(|mut tensors| {
                (0..8).try_fold(None, |fault, _| {
                    case(&mut tensors)?;
                    Ok(fault.or(tensors.mismatch()?))
                })
            });
            suite.record(format_args!("{name} and get_n on {memory}"), outcome);
        }
    }
    for &dtype in DType::ALL {
        let outcome = weight_round_trip(&mut Fixture::new(suite.backend.clone()), &*suite.backend, dtype);
        suite.record(format_args!("reading back a {dtype} weight"), outcome);
    }
}

/// Four tensors in two buffers, and the bytes that they should hold, end to end.
struct Tensors {
    tensors: Vec<Tensor>,
    expected: Vec<u8>,
    rng: fastrand::Rng,
}

impl Tensors {
    fn new(buffer_types: [Arc<dyn BufferType>; 2]) -> Result<Self> {
        let mut tensors = Vec::new();
        for buffer_type in buffer_types {
            let mut context = Context::no_alloc();
            tensors.extend([context.tensor(DType::I8, &[SIZE])?, context.tensor(DType::I8, &[SIZE])?]);
            context.allocate(&buffer_type)?;
        }
        Ok(Self { expected: vec![0; tensors.len() * SIZE], tensors, rng: fastrand::Rng::with_seed(2) })
    }

    /// Cuts all the bytes into ranges that each lie in one tensor, in random order.
    fn pieces(&mut self) -> Vec<Range<usize>> {
        let (mut pieces, mut at) = (Vec::new(), 0);
        while at < self.expected.len() {
            let len = self.rng.usize(..70).min(SIZE - at % SIZE);
            pieces.push(at..at + len);
            at += len;
        }
        self.rng.shuffle(&mut pieces);
        pieces
    }

    fn random_bytes(&mut self) -> Vec<u8> {
        self.expected.iter().map(|_| self.rng.u8(..)).collect()
    }

    fn transfers(&self, pieces: &[Range<usize>]) -> Vec<Transfer<'_>> {
        let transfer = |piece: &Range<usize>| Transfer {
            tensor: &self.tensors[piece.start / SIZE],
            offset: piece.start % SIZE,
            data_offset: piece.start,
            len: piece.len(),
        };
        pieces.iter().map(transfer).collect()
    }

    fn mismatch(&mut self) -> Result<Option<String>> {
        let (pieces, mut actual) = (self.pieces(), self.random_bytes());
        get_n(&self.transfers(&pieces), &mut actual)?;
        Ok(actual
            .iter()
            .zip(&self.expected)
            .position(|(a, e)| a != e)
            .map(|at| format!("byte {at} is wrong")))
    }
}

fn scatter(t: &mut Tensors) -> Result<()> {
    let (mut pieces, data) = (t.pieces(), t.random_bytes());
    pieces.truncate(pieces.len() / 2);
    set_n(&t.transfers(&pieces), &data)?;
    pieces.into_iter().for_each(|piece| t.expected[piece.clone()].copy_from_slice(&data[piece]));
    Ok(())
}

fn copy(t: &mut Tensors) -> Result<()> {
    scatter(t)?;
    let mut copies = Vec::new();
    for [from, to] in t.pieces().as_chunks().0 {
        let len = from.len().min(to.len());
        t.expected.copy_within(from.start..from.start + len, to.start);
        let (source, target) = (&t.tensors[from.start / SIZE], &t.tensors[to.start / SIZE]);
        copies.push(RangeCopy {
            source,
            source_offset: from.start % SIZE,
            target,
            target_offset: to.start % SIZE,
            len,
        });
    }
    copy_ranges(&copies)
}

fn strided(t: &mut Tensors) -> Result<()> {
    let (data, len) = (t.random_bytes(), t.rng.usize(1..20));
    let (offset, tensor_stride, data_stride) = (t.rng.usize(..50), t.rng.usize(len..40), t.rng.usize(..40));
    t.tensors[0].set_strided(Strided { offset, len, rows: 20, tensor_stride, data_stride }, &data)?;
    for row in 0..20 {
        t.expected[offset + row * tensor_stride..][..len].copy_from_slice(&data[row * data_stride..][..len]);
    }
    Ok(())
}

fn fill(t: &mut Tensors) -> Result<()> {
    let (background, value, offset, len) =
        (t.rng.u8(..), t.rng.u8(..), t.rng.usize(..500), t.rng.usize(..500));
    t.tensors[0].storage_location()?.buffer.clear(background)?;
    t.tensors[0].memset(value, offset, len)?;
    t.expected[..2 * SIZE].fill(background);
    t.expected[offset..offset + len].fill(value);
    Ok(())
}

/// However a back end arranges a weight, its bytes come back as they went in.
fn weight_round_trip(f: &mut Fixture, backend: &dyn crate::Backend, dtype: DType) -> Result<Option<String>> {
    let mut bytes = vec![0; 512 / dtype.block_len() * dtype.block_bytes() * 19];
    f.rng.fill(&mut bytes);
    let mut tail = vec![0; bytes.len() - 301];
    Tensor::weight(backend, dtype, &[512, 19], bytes.clone())?.get_bytes(301, &mut tail)?;
    Ok((tail != bytes[301..]).then(|| "the bytes changed".to_owned()))
}

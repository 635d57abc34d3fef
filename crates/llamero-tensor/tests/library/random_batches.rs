//! Random batches, good and bad, over views in mixed memory, against one plain byte array.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use llamero_tensor::{Buffer, DType, ErrorKind, RangeCopy, Result, Tensor, copy_ranges, get_n, set_n};

use crate::support::{buffer_types, bytes, entry, vectors};

/// Bytes in each whole tensor, which holds `i16` values.
const SIZE: usize = 96;
const DATA: usize = 200;

/// A tensor, and where each of its bytes lies in the model. One without memory has no places.
struct View {
    tensor: Tensor,
    places: Option<Vec<usize>>,
}

struct World {
    rng: Rng,
    /// The tensors that have memory. The last is read-only.
    whole: Vec<Tensor>,
    /// Their bytes, end to end.
    model: Vec<u8>,
}

/// What a batch would do: pairs of source and destination places, and all that is wrong with it.
#[derive(Default)]
struct Prediction {
    moves: Vec<(usize, usize)>,
    faults: Vec<ErrorKind>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let two_buffers = |memory| [(); 2].map(|()| vectors(&memory, DType::I16, [SIZE / 2; 2]));
        let mut whole: Vec<_> = buffer_types().into_iter().flat_map(two_buffers).flatten().collect();
        let mut model = vec![0; (whole.len() + 1) * SIZE];
        rng.fill(&mut model);
        whole.iter().zip(model.chunks(SIZE)).for_each(|(tensor, data)| tensor.set_bytes(0, data).unwrap());
        let constant = Buffer::from_shared(model[whole.len() * SIZE..].to_vec().into()).unwrap();
        whole.push(Tensor::in_buffer(&constant, 0, DType::I16, &[SIZE / 2]).unwrap());
        Self { rng, whole, model }
    }

    /// A view with random strides, which may overlap itself, and with its dimensions shuffled.
    fn view(&mut self) -> View {
        let rng = &mut self.rng;
        if rng.u8(..80) == 0 {
            return View { tensor: Tensor::new(DType::I16, &[SIZE / 2]).unwrap(), places: None };
        }
        let index = rng.usize(..self.whole.len());
        let shape = [rng.usize(1..5), rng.usize(1..4), rng.usize(1..3)];
        let row_stride = if rng.u8(..8) == 0 { rng.usize(..4) } else { shape[0] + rng.usize(..3) };
        let (strides, start) = ([1, row_stride, row_stride * shape[1] + rng.usize(..2)], rng.usize(..12));
        let mut axes = [0, 1, 2, 3];
        if rng.bool() {
            rng.shuffle(&mut axes[..3]);
        }
        let view = self.whole[index].view(&shape, &[2 * strides[1], 2 * strides[2]], 2 * start).unwrap();

        let mut places = vec![start];
        for position in 0..3 {
            let dim = axes.iter().position(|&axis| axis == position).unwrap();
            places =
                (0..shape[dim]).flat_map(|i| places.iter().map(move |at| at + i * strides[dim])).collect();
        }
        let places = places.iter().flat_map(|at| [0, 1].map(|byte| index * SIZE + 2 * at + byte)).collect();
        View { tensor: view.permute(axes).unwrap(), places: Some(places) }
    }

    /// An offset at which `len` bytes fit in `size`, except now and then.
    fn offset(&mut self, size: usize, len: usize) -> usize {
        match self.rng.u8(..100) {
            0 => size - len + 1,
            1 => usize::MAX - self.rng.usize(..=len),
            _ => self.rng.usize(..=size - len),
        }
    }

    fn step(&mut self) -> Option<ErrorKind> {
        let views: Vec<_> = (0..self.rng.usize(..7)).map(|_| (self.view(), self.view())).collect();
        let data_places = Some((0..DATA).collect());
        let mut data = vec![0; DATA];
        self.rng.fill(&mut data);
        let (mut prediction, mut expected_data) = (Prediction::default(), data.clone());
        let direction = self.rng.u8(..3);

        let (mut transfers, mut copies) = (Vec::new(), Vec::new());
        for (a, b) in &views {
            let (a_size, b_size) =
                (a.tensor.byte_len(), if direction == 2 { b.tensor.byte_len() } else { DATA });
            let len = self.rng.usize(..=a_size.min(b_size));
            let (at, other_at) = (self.offset(a_size, len), self.offset(b_size, len));
            match direction {
                0 => prediction.add((&data_places, other_at), (&a.places, at), len),
                1 => prediction.add((&a.places, at), (&data_places, other_at), len),
                _ => prediction.add((&a.places, at), (&b.places, other_at), len),
            }
            transfers.push(entry(&a.tensor, at, other_at, len));
            let (source, target) = (&a.tensor, &b.tensor);
            copies.push(RangeCopy { source, source_offset: at, target, target_offset: other_at, len });
        }

        let (before, writable) = (self.model.clone(), self.model.len() - SIZE);
        let outcome = match direction {
            0 => prediction.check(set_n(&transfers, &data), &data, &mut self.model[..writable]),
            1 => prediction.check(get_n(&transfers, &mut data), &before, &mut expected_data),
            _ => prediction.check(copy_ranges(&copies), &before, &mut self.model[..writable]),
        };
        assert_eq!(data, expected_data);
        assert_eq!(self.whole.iter().flat_map(bytes).collect::<Vec<_>>(), self.model);
        outcome
    }
}

type Side<'a> = (&'a Option<Vec<usize>>, usize);

impl Prediction {
    fn add(&mut self, source: Side<'_>, target: Side<'_>, len: usize) {
        let sides = [source, target].map(|(places, at)| {
            let places = places.as_ref().ok_or(ErrorKind::Unallocated)?;
            places.get(at..).and_then(|rest| rest.get(..len)).ok_or(ErrorKind::OutOfRange)
        });
        self.faults.extend(sides.iter().filter_map(|side| side.err()));
        let [from, to] = sides.map(Result::unwrap_or_default);
        // A destination can overlap itself even if the source is bad.
        self.moves.extend(to.iter().enumerate().map(|(i, &to)| (from.get(i).copied().unwrap_or(0), to)));
    }

    /// Checks that `result` is an error exactly if one is due, and if none is, applies the moves to `target`.
    fn check(mut self, result: Result<()>, source: &[u8], target: &mut [u8]) -> Option<ErrorKind> {
        let written: HashSet<_> = self.moves.iter().map(|&(_, to)| to).collect();
        self.faults.extend((written.len() < self.moves.len()).then_some(ErrorKind::Overlap));
        self.faults.extend(written.iter().any(|&to| to >= target.len()).then_some(ErrorKind::ReadOnly));
        match &result {
            Err(error) => assert!(self.faults.contains(&error.kind()), "{error}, not {:?}", self.faults),
            Ok(()) => {
                assert_eq!(self.faults, []);
                self.moves.iter().for_each(|&(from, to)| target[to] = source[from]);
            }
        }
        result.err().map(|error| error.kind())
    }
}

#[test]
fn random_batches_match_a_byte_array_and_move_nothing_on_error() {
    let mut outcomes = HashMap::<_, usize>::new();
    for seed in 0..100 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..100).for_each(|_| *outcomes.entry(world.step()).or_default() += 1);
    }
    assert!(outcomes[&None] > 4000, "{outcomes:?}");
    for kind in [ErrorKind::OutOfRange, ErrorKind::Unallocated, ErrorKind::Overlap, ErrorKind::ReadOnly] {
        assert!(outcomes[&Some(kind)] > 100, "{outcomes:?}");
    }
}

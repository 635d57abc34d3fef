//! Random graphs, each with the values that plain vectors get when its ops are applied one by one.

use std::sync::Arc;

use fastrand::Rng;
use llamero_tensor::{Binary, BufferType, Context, DType, Tensor};

/// A matrix whose sides are powers of two, so that any two of them broadcast.
#[derive(Clone)]
pub struct Value {
    pub tensor: Tensor,
    storage: usize,
    /// The storage's index of each value, row by row.
    cells: Vec<Vec<usize>>,
}

impl Value {
    fn shape(&self) -> [usize; 2] {
        [self.cells[0].len(), self.cells.len()]
    }
}

pub struct Program {
    rng: Rng,
    memories: Vec<Arc<dyn BufferType>>,
    /// The shape and values of each storage.
    storages: Vec<([usize; 2], Vec<f32>)>,
    /// The values that no in-place op has superseded.
    current: Vec<Value>,
    pub inputs: Vec<(Tensor, Vec<f32>)>,
    pub outputs: Vec<Value>,
}

impl Program {
    /// A program whose tensors lie in any of `memories`. Those have no effect on the ops or their values.
    pub fn new(seed: u64, memories: Vec<Arc<dyn BufferType>>) -> Self {
        let (rng, storages, current) = (Rng::with_seed(seed), Vec::new(), Vec::new());
        let mut program = Self { rng, memories, storages, current, inputs: Vec::new(), outputs: Vec::new() };
        program.input();
        for _ in 0..program.rng.usize(1..60) {
            program.op();
        }
        program.outputs = (0..program.rng.usize(1..6)).map(|_| program.pick()).collect();
        program
    }

    pub fn expected(&self, value: &Value) -> Vec<f32> {
        value.cells.iter().flatten().map(|&cell| self.storages[value.storage].1[cell]).collect()
    }

    fn at(&self, value: &Value, x: usize, y: usize) -> f32 {
        let [width, height] = value.shape();
        self.storages[value.storage].1[value.cells[y % height][x % width]]
    }

    /// Favours recent values, which makes graphs deep.
    fn pick(&mut self) -> Value {
        let window = if self.rng.bool() { 3 } else { usize::MAX };
        self.current[self.rng.usize(self.current.len().saturating_sub(window)..self.current.len())].clone()
    }

    fn input(&mut self) {
        let shape = [1 << self.rng.u8(1..4), 1 << self.rng.u8(1..4)];
        let values: Vec<_> = (0..shape[0] * shape[1]).map(|_| self.rng.f32() * 2.0 - 1.0).collect();
        let tensor = Tensor::new(DType::F32, &shape).unwrap();
        self.inputs.push((tensor.clone(), values.clone()));
        self.store(tensor, shape, values, 0.7);
    }

    /// Adds a tensor with storage of its own, and with the given chance, memory of its own.
    fn store(&mut self, tensor: Tensor, shape: [usize; 2], values: Vec<f32>, fixed: f32) {
        let memory = self.rng.u8(..) as usize % self.memories.len();
        if self.rng.f32() < fixed {
            let mut context = Context::no_alloc();
            context.adopt(tensor.clone()).unwrap();
            context.allocate(&self.memories[memory]).unwrap();
        }
        self.current.push(Value { tensor, storage: self.storages.len(), cells: grid(shape) });
        self.storages.push((shape, values));
    }

    fn result(&mut self, tensor: Tensor, shape: [usize; 2], value: impl Fn(&Self, usize, usize) -> f32) {
        let values = (0..shape[0] * shape[1]).map(|i| value(self, i % shape[0], i / shape[0])).collect();
        self.store(tensor, shape, values, 0.05);
    }

    fn overwrite(&mut self, target: Value, tensor: Tensor, value: impl Fn(&Self, usize, usize) -> f32) {
        let ([width, _], storage) = (target.shape(), target.storage);
        let cells = target.cells.iter().flatten().enumerate();
        let writes: Vec<_> = cells.map(|(i, &cell)| (cell, value(self, i % width, i / width))).collect();
        writes.into_iter().for_each(|(cell, value)| self.storages[storage].1[cell] = value);
        self.current.retain(|value| value.storage != storage);
        self.current.push(Value { tensor: tensor.base(), storage, cells: grid(self.storages[storage].0) });
        self.current.push(Value { tensor, ..target });
    }

    fn op(&mut self) {
        let (a, b) = (self.pick(), self.pick());
        let ([a_width, a_height], [b_width, b_height]) = (a.shape(), b.shape());
        let joint = [a_width.max(b_width), a_height.max(b_height)];
        let op = [Binary::Add, Binary::Sub, Binary::Mul][self.rng.usize(..3)];
        let combine = |program: &Self, x, y| match (op, program.at(&a, x, y), program.at(&b, x, y)) {
            (Binary::Add, a, b) => a + b,
            (Binary::Sub, a, b) => a - b,
            (_, a, b) => a * b,
        };
        match self.rng.u8(..12) {
            0 => self.input(),
            1 => {
                let cells = (0..a_width).map(|x| a.cells.iter().map(|row| row[x]).collect()).collect();
                self.current.push(Value { tensor: a.tensor.transpose().unwrap(), cells, ..a });
            }
            2 => {
                let [xs, ys] = a.shape().map(|side| {
                    let len = if self.rng.bool() { side } else { side.div_ceil(2) };
                    let start = self.rng.usize(..=side - len);
                    start..start + len
                });
                let cells = a.cells[ys.clone()].iter().map(|row| row[xs.clone()].to_vec()).collect();
                let tensor = a.tensor.slice(0, xs).unwrap().slice(1, ys).unwrap();
                self.current.push(Value { tensor, cells, ..a });
            }
            3 => self.result(a.tensor.cast(DType::F32).unwrap(), a.shape(), |p, x, y| p.at(&a, x, y)),
            4 if a_width == b_width => {
                self.result(a.tensor.matmul(&b.tensor).unwrap(), [a_height, b_height], |p, x, y| {
                    (0..a_width).map(|k| f64::from(p.at(&a, k, x)) * f64::from(p.at(&b, k, y))).sum::<f64>()
                        as f32
                });
            }
            5 | 6 if joint == a.shape() => {
                self.overwrite(a.clone(), a.tensor.binary_in_place(op, &b.tensor).unwrap(), combine);
            }
            7 if a_width * a_height == b_width * b_height => {
                self.overwrite(a.clone(), b.tensor.copy_into(&a.tensor).unwrap(), |p, x, y| {
                    let index = x + y * a_width;
                    p.at(&b, index % b_width, index / b_width)
                });
            }
            _ => self.result(a.tensor.binary(op, &b.tensor).unwrap(), joint, combine),
        }
    }
}

fn grid([width, height]: [usize; 2]) -> Vec<Vec<usize>> {
    (0..height).map(|y| (y * width..(y + 1) * width).collect()).collect()
}

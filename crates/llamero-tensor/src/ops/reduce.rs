//! Reducing and ranking rows. Inputs may have any float type; values come out as f32 and indices as i32.

use crate::error::ensure;
use crate::{DType, Op, Reduction, Result, SortOrder, Tensor};

impl Tensor {
    /// One value from each row: `[K, A, B, C]` gives `[1, A, B, C]`.
    pub fn reduce_rows(&self, op: Reduction) -> Result<Self> {
        let [_, n1, n2, n3] = self.shape();
        let rows = self.as_f32_rows("the input of a reduction")?;
        Self::from_op(Op::Reduce(op), &[&rows], DType::F32, &[1, n1, n2, n3])
    }

    /// One value from the whole tensor.
    pub fn reduce(&self, op: Reduction) -> Result<Self> {
        let of_rows = self.reduce_rows(op)?;
        match of_rows.elements() {
            1 => Ok(of_rows),
            rows => of_rows.reshape(&[rows])?.reduce_rows(op),
        }
    }

    /// The indices, from 0, that put each row in `order`.
    pub fn argsort(&self, order: SortOrder) -> Result<Self> {
        self.first_in_order(self.shape()[0], order)
    }

    /// The indices of the `k` largest values of each row, in [`SortOrder::Descending`].
    pub fn top_k(&self, k: usize) -> Result<Self> {
        ensure!((1..=self.shape()[0]).contains(&k), Invalid, "the rows of {self} have no top {k}");
        self.first_in_order(k, SortOrder::Descending)
    }

    /// The index of the first of the largest values of each row: `[K, A, B, C]` gives `[A, B, C]`.
    pub fn argmax(&self) -> Result<Self> {
        self.top_k(1)?.reshape(&self.shape()[1..])
    }

    fn first_in_order(&self, count: usize, order: SortOrder) -> Result<Self> {
        let [width, n1, n2, n3] = self.shape();
        ensure!(i32::try_from(width).is_ok(), Invalid, "the rows of {self} are too long for i32 indices");
        let rows = self.as_f32_rows("values to rank")?;
        Self::from_op(Op::Argsort(order), &[&rows], DType::I32, &[count, n1, n2, n3])
    }
}

//! New tensors made of stored ones. Matrices are not read until their data is asked for.

use std::collections::BTreeMap;
use std::ops::Range;

use llamero_gguf::TensorInfo;
use llamero_quant::DType;

use super::tensors::Misfit;
use crate::checkpoint::Error;
use crate::checkpoint::derived::Derived;
use crate::checkpoint::stored::{Source, StoredTensor};

/// A *line* is what one index along a dimension selects, up to the next dimension: a value, a row or a matrix.
impl StoredTensor {
    pub(super) fn of_values(info: TensorInfo, values: &[f32]) -> Result<Self, Error> {
        let data = info.encode(values)?;
        Ok(Self::new(info, Source::Memory(data.into())))
    }

    /// The matrices of experts 0 to n, in one tensor.
    pub(super) fn stack(name: &str, experts: BTreeMap<usize, Self>) -> Result<Self, Misfit> {
        let mut infos = experts.values().map(|expert| (expert.info.dtype, &expert.info.shape[..]));
        let first = infos.next().filter(|&first| infos.all(|other| other == first));
        let (Some((dtype, &[width, rows])), true) = (first, experts.keys().copied().eq(0..experts.len()))
        else {
            return Err(Misfit::Shape("lacks an expert, or has experts that differ in shape or type".into()));
        };
        let info = TensorInfo::new(name, dtype, [width, rows, experts.len()]);
        let parts = experts.into_values().map(|expert| expert.source).collect();
        Ok(Self::new(info, Source::Derived(Derived::Joined(parts).into())))
    }

    /// A small tensor as `f32`, with `function` applied to each value.
    pub(super) fn map(&self, function: impl Fn(f32) -> f32) -> Result<Self, Misfit> {
        let mut values = llamero_tensor::backend::try_vec(self.info.shape.iter().product())
            .map_err(|_| Misfit::Shape("is too large".into()))?;
        self.info.dtype.decode(&self.read()?, &mut values).map_err(Error::from)?;
        values.iter_mut().for_each(|value| *value = function(*value));
        Ok(Self::of_values(TensorInfo { dtype: DType::F32, ..self.info.clone() }, &values)?)
    }

    /// A small tensor as `f32` in memory, where reordering single values is cheap.
    pub(super) fn loaded(&self) -> Result<Self, Misfit> {
        self.map(|value| value)
    }

    /// The same data without dimensions of length 1.
    pub(super) fn squeezed(&self) -> Self {
        let mut tensor = self.clone();
        tensor.info.shape.retain(|&len| len != 1);
        tensor
    }

    /// The transpose of each matrix.
    pub(super) fn transposed(&self) -> Result<Self, Misfit> {
        let (&[columns, rows, ..], value) = (&self.info.shape[..], self.line_bytes(0)?) else {
            return Err(Misfit::Shape("is not a matrix".into()));
        };
        let mut tensor = self.derive(Derived::Transposed {
            source: self.source.clone(),
            rows,
            columns,
            value,
            first: 0,
            step: 1,
        });
        tensor.info.shape.swap(0, 1);
        Ok(tensor)
    }

    /// The first or second half of the lines along `dim`. If they `alternate`, the even or the odd ones.
    pub(super) fn half(&self, dim: usize, which: usize, alternate: bool) -> Result<Self, Misfit> {
        let (line, len) = (self.line_bytes(dim)?, self.length(dim, 2, "pairs")?);
        let run = if alternate { line } else { len / 2 * line };
        let axes = vec![(self.info.byte_len() / (2 * run), 2 * run)];
        let transposed = if let Source::Derived(derived) = &self.source { Some(&**derived) } else { None };
        let mut tensor = self.derive(match transposed {
            // Reading a transpose one row at a time would take a system call for each value.
            Some(&Derived::Transposed { ref source, rows, columns, value, step: 1, .. })
                if dim == 1 && alternate =>
            {
                Derived::Transposed { source: source.clone(), rows, columns, value, first: which, step: 2 }
            }
            _ => Derived::Strided { source: self.source.clone(), start: which * run, run, axes },
        });
        tensor.info.shape[dim] /= 2;
        Ok(tensor)
    }

    /// Sees the lines along `dim` as tables of `rows` by `columns` cells, each of `cell` lines, and transposes them.
    pub(super) fn regrouped(&self, dim: usize, [rows, columns, cell]: [usize; 3]) -> Result<Self, Misfit> {
        let table = rows.saturating_mul(columns).saturating_mul(cell);
        self.length(dim, table, &format!("heads of {table} rows"))?;
        let line = self.line_bytes(dim)?;
        let run = cell * line;
        let axes = vec![
            (rows, columns * run),
            (columns, run),
            (self.info.byte_len() / (table * line), table * line),
        ];
        Ok(self.derive(Derived::Strided { source: self.source.clone(), start: 0, run, axes }))
    }

    /// A matrix whose rows from `first` on are [`StoredTensor::regrouped`].
    pub(super) fn regrouped_from(&self, first: usize, table: [usize; 3]) -> Result<Self, Misfit> {
        let (&[_, rows], true) = (&self.info.shape[..], self.info.shape.last() > Some(&first)) else {
            return Err(Misfit::Shape(format!("is not a matrix of more than {first} rows")));
        };
        let parts = [self.rows(0..first)?, self.rows(first..rows)?.regrouped(1, table)?];
        Ok(self.derive(Derived::Joined(parts.map(|part| part.source).into())))
    }

    fn rows(&self, rows: Range<usize>) -> Result<Self, Misfit> {
        let (source, row) = (self.source.clone(), self.line_bytes(1)?);
        let mut tensor = self.derive(Derived::Strided {
            source,
            start: rows.start * row,
            run: rows.len() * row,
            axes: vec![],
        });
        tensor.info.shape[1] = rows.len();
        Ok(tensor)
    }

    fn derive(&self, derived: Derived) -> Self {
        Self::new(self.info.clone(), Source::Derived(derived.into()))
    }

    fn line_bytes(&self, dim: usize) -> Result<usize, Misfit> {
        let values = self.info.shape.iter().take(dim).product();
        self.info
            .dtype
            .row_bytes(values)
            .ok_or_else(|| Misfit::Shape("cannot be cut within its blocks".into()))
    }

    /// The length along `dim`, which is made of whole `units`.
    fn length(&self, dim: usize, unit: usize, units: &str) -> Result<usize, Misfit> {
        let len = self.info.shape.get(dim).copied().filter(|len| len.is_multiple_of(unit));
        len.ok_or_else(|| Misfit::Shape(format!("is not made of {units}")))
    }
}

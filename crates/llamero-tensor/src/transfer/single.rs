//! Transfers for one tensor: by byte range, strided and typed.

use bytemuck::Pod;

use super::{Transfer, copy_n, fill, get_n, set_n};
use crate::backend::try_vec;
use crate::error::ensure;
use crate::{DType, Result, Tensor};

/// A Rust type that is also a tensor element type.
pub trait Element: Pod + Default {
    /// The matching tensor type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),+) => {
        $(impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        })+
    };
}
elements!(f32 => F32, f64 => F64, half::f16 => F16, half::bf16 => BF16, i8 => I8, i16 => I16, i32 => I32, i64 => I64);

/// Evenly spaced rows of bytes, in a tensor and in the caller's data.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    /// Where the first row starts in the tensor. In the data it starts at 0.
    pub offset: usize,
    /// Bytes in a row.
    pub len: usize,
    /// The number of rows.
    pub rows: usize,
    /// Bytes from one row to the next in the tensor.
    pub tensor_stride: usize,
    /// Bytes from one row to the next in the data.
    pub data_stride: usize,
}

impl Strided {
    /// One transfer for each row. `room` is the size of the side that is written.
    fn transfers(self, tensor: &Tensor, room: usize) -> Result<Vec<Transfer<'_>>> {
        let Self { offset, len, rows, tensor_stride, data_stride } = self;
        ensure!(
            len.saturating_mul(rows) <= room,
            OutOfRange,
            "{rows} rows of {len} bytes exceed {room} bytes"
        );
        // Saturated offsets are refused with the rest of the batch.
        let transfer = |row: usize| Transfer {
            tensor,
            offset: offset.saturating_add(row.saturating_mul(tensor_stride)),
            data_offset: row.saturating_mul(data_stride),
            len,
        };
        Ok((0..if len == 0 { 0 } else { rows }).map(transfer).collect())
    }
}

impl Tensor {
    /// Writes `data` from byte `offset` on.
    pub fn set_bytes(&self, offset: usize, data: &[u8]) -> Result<()> {
        set_n(&[Transfer { tensor: self, offset, data_offset: 0, len: data.len() }], data)
    }

    /// Fills `data` from byte `offset` on.
    pub fn get_bytes(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        get_n(&[Transfer { tensor: self, offset, data_offset: 0, len: data.len() }], data)
    }

    /// Writes evenly spaced rows of `data`.
    pub fn set_strided(&self, rows: Strided, data: &[u8]) -> Result<()> {
        set_n(&rows.transfers(self, self.byte_len())?, data)
    }

    /// Reads evenly spaced rows into `data`.
    pub fn get_strided(&self, rows: Strided, data: &mut [u8]) -> Result<()> {
        get_n(&rows.transfers(self, data.len())?, data)
    }

    /// Sets `len` bytes from `offset` on to `value`.
    pub fn memset(&self, value: u8, offset: usize, len: usize) -> Result<()> {
        let location = self.storage_location()?;
        let runs = self.layout().runs(self.write_range(offset, len)?);
        fill(
            &location.buffer,
            runs.map(|(_, at, len)| location.offset + at..location.offset + at + len),
            value,
        )
    }

    /// Copies `source`, which has the same type and shape, into this tensor now.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        copy_n(&[(source, self)])
    }

    /// Writes all values.
    pub fn set<T: Element>(&self, values: &[T]) -> Result<()> {
        self.ensure_holds::<T>(values.len())?;
        self.set_bytes(0, bytemuck::cast_slice(values))
    }

    /// Reads all values into `values`.
    pub fn get<T: Element>(&self, values: &mut [T]) -> Result<()> {
        self.ensure_holds::<T>(values.len())?;
        self.get_bytes(0, bytemuck::cast_slice_mut(values))
    }

    /// Reads all values.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut values = try_vec(self.elements())?;
        self.get(&mut values)?;
        Ok(values)
    }

    /// Writes all values, rounding or quantizing them to the tensor's type.
    pub fn set_from_f32(&self, values: &[f32]) -> Result<()> {
        ensure!(values.len() == self.elements(), Invalid, "{self} does not hold {} values", values.len());
        let mut bytes = try_vec(self.byte_len())?;
        self.dtype().encode(values, &mut bytes)?;
        self.set_bytes(0, &bytes)
    }

    /// Reads all values, of any type, as `f32`.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let (mut bytes, mut values) = (try_vec(self.byte_len())?, try_vec(self.elements())?);
        self.get_bytes(0, &mut bytes)?;
        self.dtype().decode(&bytes, &mut values)?;
        Ok(values)
    }

    fn ensure_holds<T: Element>(&self, count: usize) -> Result<()> {
        let holds = T::DTYPE == self.dtype() && count == self.elements();
        ensure!(holds, Invalid, "{self} does not hold {count} values of {}", T::DTYPE);
        Ok(())
    }
}

//! Moving values between R's vectors and tensors.

use llamero::tensor::backend::try_vec;
use llamero::tensor::{self, DType, Tensor, Transfer};

use super::backends::Backend;
use crate::bridge::{Arg, Args, LARGEST_EXACT, Value};
use crate::{Result, unknown};

pub fn call(name: &str, args: &Args) -> Result<Value> {
    for backend in ["backend", "backend_src", "backend_dst"] {
        let is_optional = name == "ggml_backend_tensor_get_and_sync" && args.given(backend).is_none();
        if args.has(backend) && !is_optional {
            args.handle::<Backend>(backend)?;
        }
    }
    Ok(match name {
        "llamero_set_n" => set_n(args)?.into(),
        "llamero_get_n" => get_n(args)?,
        "llamero_copy_n" => {
            let (from, to) = (tensors(&args.get("from"))?, tensors(&args.get("to"))?);
            ensure!(from.len() == to.len(), "`from` has {} tensors and `to` has {}", from.len(), to.len());
            tensor::copy_n(&Vec::from_iter(from.iter().zip(&to)))?.into()
        }
        "ggml_tensor_copy" | "ggml_backend_tensor_copy_async" => {
            let (source, target) = (args.tensor("src")?, args.tensor("dst")?);
            let is_alike = source.shape() == target.shape();
            target.copy_from(&if is_alike { source } else { source.reshape(&target.shape())? })?.into()
        }
        _ => of_tensor(name, &args.tensor("tensor")?, args)?,
    })
}

fn of_tensor(name: &str, tensor: &Tensor, args: &Args) -> Result<Value> {
    let dtype = tensor.dtype();
    let is_integer = !dtype.is_float() && !dtype.is_quantized();
    ensure!(!name.ends_with("_i32") || dtype == DType::I32, "the tensor's type must be I32, not {dtype}");
    ensure!(!name.ends_with("_f32") || !is_integer, "the tensor's type must be F32 or the like, not {dtype}");
    Ok(match name {
        "ggml_set_f32" | "ggml_set_i32" => {
            tensor.set_bytes(0, &encode_whole(tensor, &args.get("data"))?)?.into()
        }
        "ggml_get_f32" | "ggml_get_i32" => decode(dtype, &read(tensor, 0, tensor.byte_len())?)?,
        "ggml_set_zero" => tensor.memset(0, 0, tensor.byte_len())?.into(),
        "ggml_tensor_set_f32_scalar" => {
            tensor.location().ok_or("the tensor has no memory")?;
            let mut values = try_vec(tensor.elements())?;
            values.fill(args.get("value").scalar()? as f32);
            tensor.set_from_f32(&values)?.into()
        }
        "ggml_backend_tensor_set_data" => {
            tensor.set_bytes(args.size("offset")?, &encode(dtype, &args.get("data"))?)?.into()
        }
        // In ggmlR this pair moves the bytes of R's vectors, whatever the tensor's type.
        "ggml_backend_tensor_set_async" => {
            let data = args.get("data");
            let bytes = encode(if data.is_double() { DType::F64 } else { DType::I32 }, &data)?;
            let size = args.given("size").map_or(Ok(bytes.len()), |size| size.size())?;
            tensor.set_bytes(args.size("offset")?, bytes.get(..size).ok_or("`size` exceeds `data`")?)?.into()
        }
        "ggml_backend_tensor_get_data" => {
            let offset = args.size("offset")?;
            let size = match args.given("n_elements") {
                Some(count) => byte_len(dtype, count.size()?)?,
                None => tensor.byte_len().saturating_sub(offset),
            };
            decode(dtype, &read(tensor, offset, size)?)?
        }
        "ggml_backend_tensor_get_async" => {
            let mut bytes = read(tensor, args.size("offset")?, args.size("size")?)?;
            bytes.resize(bytes.len().next_multiple_of(size_of::<f64>()), 0);
            decode(DType::F64, &bytes)?
        }
        "ggml_backend_tensor_get_and_sync" => {
            Value::Bytes(read(tensor, args.size("offset")?, args.size("size")?)?)
        }
        "ggml_backend_tensor_get_f32_first" => one_value(tensor, 0)?.into(),
        "ggml_get_f32_nd" => one_value(tensor, index(tensor, args)?)?.into(),
        "ggml_get_i32_nd" => (one_value(tensor, index(tensor, args)?)? as i32).into(),
        "ggml_set_f32_nd" | "ggml_set_i32_nd" => {
            let value = args.get("value");
            value.scalar()?;
            tensor.set_bytes(index(tensor, args)? * dtype.block_bytes(), &encode(dtype, &value)?)?.into()
        }
        _ => return unknown(name),
    })
}

fn tensors(list: &Arg) -> Result<Vec<Tensor>> {
    list.items()?.iter().map(Arg::tensor).collect()
}

/// One size for each of `count` tensors.
fn recycled(arg: &Arg, count: usize) -> Result<Vec<usize>> {
    let sizes = arg.sizes()?;
    ensure!(sizes.len() == 1 || sizes.len() == count, "`{}` must have length 1 or {count}", arg.name());
    Ok(sizes.into_iter().cycle().take(count).collect())
}

fn set_n(args: &Args) -> Result<()> {
    let (tensors, values) = (tensors(&args.get("tensors"))?, args.get("values").items()?);
    ensure!(tensors.len() == values.len(), "there are {} tensors and {} values", tensors.len(), values.len());
    let offsets = recycled(&args.get("offsets"), tensors.len())?;
    let (mut transfers, mut data) = (Vec::new(), Vec::new());
    for ((tensor, values), offset) in tensors.iter().zip(&values).zip(offsets) {
        let bytes = encode(tensor.dtype(), values)?;
        transfers.push(Transfer { tensor, offset, data_offset: data.len(), len: bytes.len() });
        data.try_reserve(bytes.len())?;
        data.extend(bytes);
    }
    Ok(tensor::set_n(&transfers, &data)?)
}

fn get_n(args: &Args) -> Result<Value> {
    let tensors = tensors(&args.get("tensors"))?;
    let offsets = recycled(&args.get("offsets"), tensors.len())?;
    let counts = args.given("n_elements").map(|counts| recycled(&counts, tensors.len())).transpose()?;
    let (mut transfers, mut total) = (Vec::new(), 0usize);
    for (index, (tensor, offset)) in tensors.iter().zip(offsets).enumerate() {
        let len = match &counts {
            Some(counts) => byte_len(tensor.dtype(), counts[index])?,
            None => tensor.byte_len().saturating_sub(offset),
        };
        ensure_inside(tensor, offset, len)?;
        transfers.push(Transfer { tensor, offset, data_offset: total, len });
        total = total.saturating_add(len);
    }
    let mut data = try_vec(total)?;
    tensor::get_n(&transfers, &mut data)?;
    let values = |part: &Transfer<'_>| decode(part.tensor.dtype(), &data[part.data_offset..][..part.len]);
    Ok(Value::List(transfers.iter().map(values).collect::<Result<_>>()?))
}

fn ensure_inside(tensor: &Tensor, offset: usize, len: usize) -> Result<()> {
    ensure!(offset.saturating_add(len) <= tensor.byte_len(), "{len} bytes at {offset} leave {tensor}");
    Ok(())
}

fn read(tensor: &Tensor, offset: usize, len: usize) -> Result<Vec<u8>> {
    ensure_inside(tensor, offset, len)?;
    let mut bytes = try_vec(len)?;
    tensor.get_bytes(offset, &mut bytes)?;
    Ok(bytes)
}

/// The position, in the tensor's order, of the value at `i0` to `i3`.
fn index(tensor: &Tensor, args: &Args) -> Result<usize> {
    let (at, shape) = (args.four("i")?, tensor.shape());
    ensure!(at.iter().zip(shape).all(|(&index, len)| index < len), "{tensor} has no value at {at:?}");
    Ok(at.iter().zip(shape).rfold(0, |outer, (index, len)| outer * len + index))
}

fn one_value(tensor: &Tensor, index: usize) -> Result<f64> {
    let dtype = tensor.dtype();
    let (block, within) = (index / dtype.block_len(), index % dtype.block_len());
    match decode(dtype, &read(tensor, block * dtype.block_bytes(), dtype.block_bytes())?)? {
        Value::Integers(values) => Ok(values[within].into()),
        Value::Floats(values) => Ok(values[within].into()),
        Value::Reals(values) => Ok(values[within]),
        _ => bail!("{tensor} holds no numbers"),
    }
}

pub fn byte_len(dtype: DType, count: usize) -> Result<usize> {
    let block = dtype.block_len();
    dtype
        .row_bytes(count)
        .ok_or_else(|| format!("{dtype} takes multiples of {block} values, not {count}").into())
}

pub fn encode_whole(tensor: &Tensor, values: &Arg) -> Result<Vec<u8>> {
    let (dtype, bytes) = (tensor.dtype(), encode(tensor.dtype(), values)?);
    let (name, count) = (values.name(), bytes.len() / dtype.block_bytes() * dtype.block_len());
    ensure!(bytes.len() == tensor.byte_len(), "the length of `{name}`, {count}, does not match {tensor}");
    Ok(bytes)
}

/// Numbers are converted to `dtype`, and a raw vector is taken to be in it already.
fn encode(dtype: DType, values: &Arg) -> Result<Vec<u8>> {
    if let Some(raw) = values.raw() {
        let mut bytes = try_vec(raw.len())?;
        bytes.copy_from_slice(raw.as_slice());
        return Ok(bytes);
    }
    let width = dtype.block_bytes();
    match dtype {
        DType::F32 => Ok(values.numbers(|value| (value as f32).to_le_bytes())?.into_flattened()),
        DType::F64 => Ok(values.numbers(f64::to_le_bytes)?.into_flattened()),
        DType::I64 => {
            let exact = values.numbers(|value| value.fract() == 0.0 && value.abs() <= LARGEST_EXACT)?;
            ensure!(!exact.contains(&false), "{dtype} takes whole numbers of at most 2^53");
            Ok(values.numbers(|value| (value as i64).to_le_bytes())?.into_flattened())
        }
        DType::I8 | DType::I16 | DType::I32 => {
            let (numbers, limit) = (values.numbers(f64::trunc)?, (1u64 << (8 * width - 1)) as f64);
            let mut bytes = try_vec(numbers.len() * width)?;
            for (to, number) in bytes.chunks_exact_mut(width).zip(numbers) {
                ensure!((-limit..limit).contains(&number), "{dtype} cannot hold {number}");
                to.copy_from_slice(&(number as i64).to_le_bytes()[..width]);
            }
            Ok(bytes)
        }
        _ => {
            let floats = values.numbers(|value| value as f32)?;
            let mut bytes = try_vec(byte_len(dtype, floats.len())?)?;
            dtype.encode(&floats, &mut bytes)?;
            Ok(bytes)
        }
    }
}

/// Integers of up to 32 bits become R's integers, and all else doubles.
pub fn decode(dtype: DType, bytes: &[u8]) -> Result<Value> {
    let width = dtype.block_bytes();
    ensure!(
        bytes.len().is_multiple_of(width),
        "{dtype} takes multiples of {width} bytes, not {}",
        bytes.len()
    );
    Ok(match dtype {
        DType::I8 => Value::Integers(each(bytes, |value| i8::from_le_bytes(value).into())?),
        DType::I16 => Value::Integers(each(bytes, |value| i16::from_le_bytes(value).into())?),
        DType::I32 => Value::Integers(each(bytes, i32::from_le_bytes)?),
        DType::I64 => {
            let is_rounded =
                |value: &[u8; 8]| i64::from_le_bytes(*value).unsigned_abs() > LARGEST_EXACT as u64;
            if bytes.as_chunks().0.iter().any(is_rounded) {
                tracing::warn!("{dtype} values beyond 2^53 may be rounded in R's doubles");
            }
            Value::Reals(each(bytes, |value| i64::from_le_bytes(value) as f64)?)
        }
        DType::F64 => Value::Reals(each(bytes, f64::from_le_bytes)?),
        _ => {
            let mut floats = try_vec(bytes.len() / width * dtype.block_len())?;
            dtype.decode(bytes, &mut floats)?;
            Value::Floats(floats)
        }
    })
}

fn each<const N: usize, T: Clone + Default>(bytes: &[u8], convert: impl Fn([u8; N]) -> T) -> Result<Vec<T>> {
    let mut values = try_vec(bytes.len() / N)?;
    values.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, from)| *to = convert(*from));
    Ok(values)
}

//! Element types, and quantizing R's vectors.

use llamero::tensor::DType;
use llamero::tensor::backend::try_vec;

use super::data::{byte_len, decode};
use crate::bridge::{Arg, Args, Value};
use crate::{Result, unknown};

impl Arg {
    pub fn dtype(&self) -> Result<DType> {
        let id = self.size()?;
        let dtype = u32::try_from(id).ok().and_then(DType::from_ggml_id);
        dtype.ok_or_else(|| format!("`{}` is {id}, which is no supported type", self.name()).into())
    }
}

pub fn call(name: &str, args: &Args) -> Result<Value> {
    // `quantize_q4_K`, `quantize_row_q4_K_ref` and `dequantize_row_q4_K` carry the type in their names.
    let named = |dtype: &str| dtype.trim_end_matches("_ref").parse::<DType>();
    if let Some(dtype) = name.strip_prefix("dequantize_row_") {
        let (dtype, raw) =
            (named(dtype)?, args.get("raw_data").raw().ok_or("`raw_data` must be a raw vector")?);
        let len = byte_len(dtype, args.size("n_elements")?)?;
        return decode(dtype, raw.as_slice().get(..len).ok_or("`raw_data` is too short for `n_elements`")?);
    }
    if let Some(dtype) = name.strip_prefix("quantize_row_") {
        return quantize(named(dtype)?, &args.get("src_data"), 1, args.size("n_elements")?, None);
    }
    if let Some(dtype) = name.strip_prefix("quantize_") {
        let (rows, width) = (args.size("n_rows")?, args.size("n_per_row")?);
        return quantize(named(dtype)?, &args.get("src_data"), rows, width, args.given("imatrix"));
    }

    let dtype = args.get("type").dtype()?;
    Ok(match name {
        "ggml_type_name" => dtype.name().into(),
        "ggml_type_size" => dtype.block_bytes().into(),
        "ggml_type_sizef" => (dtype.block_bytes() as f64 / dtype.block_len() as f64).into(),
        "ggml_blck_size" => dtype.block_len().into(),
        "ggml_is_quantized" => dtype.is_quantized().into(),
        "ggml_quantize_requires_imatrix" => {
            matches!(dtype, DType::IQ2XXS | DType::IQ2XS | DType::IQ1S).into()
        }
        // The codebooks are constants, so checking the type is all there is to do.
        "ggml_quantize_init" => Value::Null,
        "ggml_quant_block_info" => Value::record([
            ("type_name", dtype.name().into()),
            ("type_size", Value::count(dtype.block_bytes())),
            ("block_size", Value::count(dtype.block_len())),
            ("is_quantized", dtype.is_quantized().into()),
        ]),
        "ggml_quantize_chunk" => {
            quantize(dtype, &args.get("src"), args.size("nrows")?, args.size("n_per_row")?, None)?
        }
        _ => return unknown(name),
    })
}

fn quantize(dtype: DType, source: &Arg, rows: usize, width: usize, importance: Option<Arg>) -> Result<Value> {
    let (values, row_bytes) = (source.numbers(|value| value as f32)?, byte_len(dtype, width)?);
    ensure!(width > 0, "a row cannot be empty");
    ensure!(rows.saturating_mul(width) <= values.len(), "`{}` lacks {rows} rows of {width}", source.name());
    let importance = importance.map(|weights| weights.numbers(|weight| weight as f32)).transpose()?;
    ensure!(importance.as_ref().is_none_or(|all| all.len() >= width), "`imatrix` needs {width} weights");
    let mut bytes = try_vec(rows * row_bytes)?;
    for (row, to) in values.chunks_exact(width).zip(bytes.chunks_exact_mut(row_bytes)) {
        match &importance {
            Some(importance) => dtype.encode_weighted(row, &importance[..width], to)?,
            None => dtype.encode(row, to)?,
        }
    }
    Ok(Value::Bytes(bytes))
}

//! Making tensors, and asking about their layout.

use std::ops::RangeInclusive;

use llamero::tensor::{DType, Tensor};

use super::contexts::Context;
use super::data;
use super::node::Node;
use crate::bridge::{Args, Value};
use crate::{Result, unknown};

pub fn call(name: &str, args: &Args) -> Result<Value> {
    if args.has("ctx") {
        return make(name, args);
    }
    if args.has("b") {
        return compare(name, &args.tensor("a")?, &args.tensor("b")?);
    }
    let node = args.handle::<Node>("tensor")?;
    match name {
        "ggml_set_name" => node.tensor()?.set_name(args.get("name").text()?),
        "ggml_set_output" => node.get_mut()?.is_output = true,
        // Every input has memory of its own, which is all that ggml's mark asks for.
        "ggml_set_input" => {}
        _ => return ask(name, &node.tensor()?),
    }
    Ok(node.into())
}

fn make(name: &str, args: &Args) -> Result<Value> {
    let context = args.handle::<Context>("ctx")?;
    let mut context = context.get_mut()?;
    let (dtype, shape, values) = match name {
        "ggml_new_tensor" => {
            let (count, sizes) = (args.size("n_dims")?, args.get("ne").sizes()?);
            let shape = sizes.get(..count).ok_or("`ne` must have at least `n_dims` elements")?;
            (args.get("type").dtype()?, shape.to_vec(), None)
        }
        "ggml_dup_tensor" => args.tensor("tensor").map(|like| (like.dtype(), like.shape().to_vec(), None))?,
        "ggml_new_f32" => (DType::F32, vec![1], Some(args.get("value"))),
        "ggml_new_i32" => (DType::I32, vec![1], Some(args.get("value"))),
        "tensor_from_array" => (args.get("type").dtype()?, args.get("dim").sizes()?, Some(args.get("x"))),
        _ => (args.get("type").dtype()?, args.numbered("ne")?, None),
    };
    let tensor = Tensor::new(dtype, &shape)?;
    let Some(values) = values else { return Ok(context.add(Node::input(tensor))?.into()) };
    let bytes = data::encode_whole(&tensor, &values)?;
    Ok(context.add_filled(tensor, &bytes)?.into())
}

fn ask(name: &str, tensor: &Tensor) -> Result<Value> {
    let (dtype, shape, strides) = (tensor.dtype(), tensor.shape(), tensor.strides());
    Ok(match name {
        "ggml_get_name" => Some(tensor.name()).filter(|name| !name.is_empty()).into(),
        "ggml_nelements" => tensor.elements().into(),
        "ggml_nbytes" => extent(tensor).into(),
        "ggml_nrows" => (tensor.elements() / shape[0]).into(),
        "ggml_n_dims" => Value::count(tensor.dims().len()),
        "ggml_element_size" => dtype.block_bytes().into(),
        "ggml_tensor_type" => Value::count(dtype.ggml_id() as usize),
        "ggml_tensor_shape" => Value::sizes(&shape),
        "ggml_tensor_nb" => Value::sizes(&strides),
        "ggml_is_transposed" => (strides[0] > strides[1]).into(),
        "ggml_is_permuted" => (!strides.is_sorted()).into(),
        "ggml_is_contiguous" | "ggml_is_contiguous_0" => tensor.is_contiguous().into(),
        "ggml_is_contiguous_1" => is_packed(tensor, 1..=1).into(),
        "ggml_is_contiguous_2" => is_packed(tensor, 1..=2).into(),
        "ggml_is_contiguous_rows" | "ggml_is_contiguous_to_1" => is_packed(tensor, 1..=3).into(),
        "ggml_is_contiguous_to_2" => is_packed(tensor, 2..=3).into(),
        "ggml_is_contiguous_to_3" => is_packed(tensor, 3..=3).into(),
        "ggml_is_contiguously_allocated" => (extent(tensor) == tensor.byte_len()).into(),
        "ggml_is_contiguous_channels" => {
            (strides[2] == dtype.block_bytes() && strides[2] < strides[0] && strides[0] < strides[1]).into()
        }
        _ => return unknown(name),
    })
}

fn compare(name: &str, a: &Tensor, b: &Tensor) -> Result<Value> {
    let (shape, strides) = (a.shape() == b.shape(), a.strides() == b.strides());
    Ok(Value::from(match name {
        "ggml_are_same_shape" => shape,
        "ggml_are_same_stride" => strides,
        "ggml_are_same_layout" => shape && strides && a.dtype() == b.dtype(),
        "ggml_can_repeat" => b.shape().iter().zip(a.shape()).all(|(whole, part)| whole.is_multiple_of(part)),
        _ => return unknown(name),
    }))
}

fn blocks(tensor: &Tensor) -> [usize; 4] {
    let mut blocks = tensor.shape();
    blocks[0] /= tensor.dtype().block_len();
    blocks
}

/// The bytes from the first value to the last.
fn extent(tensor: &Tensor) -> usize {
    let reach = blocks(tensor).into_iter().zip(tensor.strides()).map(|(count, stride)| (count - 1) * stride);
    reach.sum::<usize>() + tensor.dtype().block_bytes()
}

/// Whether each dimension but the `exempt` ones follows on from the one before it.
fn is_packed(tensor: &Tensor, exempt: RangeInclusive<usize>) -> bool {
    let mut expected = tensor.dtype().block_bytes();
    let dims = blocks(tensor).into_iter().zip(tensor.strides()).enumerate();
    dims.filter(|(_, (count, _))| *count > 1).all(|(dim, (count, stride))| {
        let fits = exempt.contains(&dim) || stride == expected;
        expected = count.saturating_mul(stride);
        fits
    })
}

//! Describes tensors, gives them memory with one call, and moves values in and out.

use llamero::tensor::{self, BackendOptions, Buffer, Context, DType, Result, Tensor, Usage};

fn main() -> Result<()> {
    for device in tensor::devices() {
        println!("device {}: {}", device.name, device.description);
    }
    let backend = tensor::open("CPU", &BackendOptions::new())?;
    let memory = backend.buffer_type();
    println!("{} memory: alignment {}, host: {}", memory.name(), memory.alignment(), memory.is_host());

    let mut context = Context::no_alloc();
    let matrix = context.tensor(DType::F32, &[4, 3])?.named("matrix");
    let quantized = context.tensor(DType::Q8_0, &[32])?.named("quantized");
    for buffer in context.allocate(&memory)? {
        buffer.set_usage(Usage::Weights);
        println!("allocated {} bytes in a {} buffer", buffer.size(), buffer.name());
    }
    // The tensors keep their memory alive.
    drop((context, backend));

    let values: Vec<f32> = (0..32u8).map(f32::from).collect();
    matrix.set(&values[..12])?;
    let column = matrix.slice(0, 1..2)?;
    println!("column 1 of {matrix}: {:?}", column.to_vec::<f32>()?);
    column.memset(0, 0, column.byte_len())?;
    println!("after clearing it: {:?}", matrix.to_vec::<f32>()?);

    quantized.set_from_f32(&values)?;
    println!("{quantized} takes {} bytes and starts {:?}", quantized.byte_len(), &quantized.to_f32()?[..4]);

    let wrapped = Tensor::in_buffer(&Buffer::from_vec(vec![7.0f32, 8.0, 9.0]), 0, DType::F32, &[1, 3])?;
    column.copy_from(&wrapped)?;
    println!("after copying from a wrapped vector: {:?}", matrix.to_vec::<f32>()?);
    Ok(())
}

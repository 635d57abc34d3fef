//! Runs a two-layer network on the CPU, then split between the CPU and another device.

use llamero::tensor::backend::Op;
use llamero::tensor::mock::Mock;
use llamero::tensor::{
    self, Backend, BackendOptions, DType, Graph, GraphAllocator, Result, Scheduler, Tensor, Unary,
};

/// The input, which has no memory yet, and the output of a network whose weights are on `backend`.
fn network(backend: &dyn Backend) -> Result<(Tensor, Tensor)> {
    let weight = |shape: &[usize], values: &[f32]| {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Tensor::weight(backend, DType::F32, shape, bytes)
    };
    let up = weight(&[2, 3], &[1.0, 0.0, 0.0, 1.0, 1.0, -1.0])?;
    let down = weight(&[3, 2], &[1.0, 1.0, 1.0, -1.0, 2.0, 0.0])?;

    let input = Tensor::new(DType::F32, &[2])?.named("input");
    let hidden = up.matmul(&input)?.unary(Unary::Relu)?;
    let logits = down.matmul(&hidden)?.named("logits");
    Ok((input, logits.softmax(1.0, None)?))
}

fn main() -> Result<()> {
    let cpu = tensor::open("CPU", &BackendOptions::new())?;

    let (input, output) = network(&*cpu)?;
    let mut allocator = GraphAllocator::new(cpu.clone());
    let mut plan = allocator.allocate(&Graph::new([&output])?)?;
    println!("the results take {} bytes", allocator.buffer_size());
    for values in [[1.0f32, 2.0], [-1.0, 0.5]] {
        input.set(&values)?;
        plan.run()?;
        println!("{values:?} gives {:?}", output.to_vec::<f32>()?);
    }

    // Ops follow their weights to the device, and the one that it lacks falls to the CPU.
    let device = Mock::new();
    device.refuse(|node| matches!(node.op, Op::Softmax { .. }));
    let (input, output) = network(&*device)?;
    let mut plan = Scheduler::new([device as _, cpu]).plan(&Graph::new([&output])?)?;
    input.set(&[1.0f32, 2.0])?;
    plan.run()?;
    println!("\n{plan}[1.0, 2.0] gives {:?}", output.to_vec::<f32>()?);
    Ok(())
}

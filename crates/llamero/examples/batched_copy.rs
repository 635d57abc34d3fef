//! Moves many regions in one call, and shows what a device sees of it.

use llamero::tensor::mock::Mock;
use llamero::tensor::{Backend, Context, DType, Result, Tensor, Transfer, copy_n, get_n, set_n};

const LAYERS: usize = 8;
const ROWS: usize = 64;
const ROW_BYTES: usize = 32;

fn layers(device: &Mock) -> Result<Vec<Tensor>> {
    let mut context = Context::no_alloc();
    let layers = (0..LAYERS).map(|_| context.tensor(DType::I8, &[ROW_BYTES, ROWS])).collect::<Result<_>>()?;
    context.allocate(&device.buffer_type())?;
    Ok(layers)
}

/// Every second row of every layer, laid end to end in the data.
fn even_rows(layers: &[Tensor]) -> Vec<Transfer<'_>> {
    let rows = layers.iter().flat_map(|tensor| (0..ROWS).step_by(2).map(move |row| (tensor, row)));
    let transfer = |(index, (tensor, row))| Transfer {
        tensor,
        offset: row * ROW_BYTES,
        data_offset: index * ROW_BYTES,
        len: ROW_BYTES,
    };
    rows.enumerate().map(transfer).collect()
}

fn report(title: &str, device: &Mock) {
    let counts = device.take_counts();
    println!("{title}: {} transfer calls", counts.transfers());
    let tallies = [("upload", counts.uploads), ("download", counts.downloads), ("copy", counts.copies)];
    for (name, tally) in tallies.into_iter().filter(|(_, tally)| tally.calls > 0) {
        println!("  {name}: {} bytes, regions: {}", tally.bytes, tally.regions);
    }
}

fn main() -> Result<()> {
    let device = Mock::new();
    let (state, snapshot) = (layers(&device)?, layers(&device)?);

    let batch = even_rows(&state);
    let data: Vec<u8> = (0..=250).cycle().take(batch.len() * ROW_BYTES).collect();
    set_n(&batch, &data)?;
    report(&format!("set_n of {} rows", batch.len()), &device);

    let pairs: Vec<_> = state.iter().zip(&snapshot).collect();
    copy_n(&pairs)?;
    report(&format!("copy_n of {LAYERS} tensors"), &device);

    device.decline_copies(true);
    copy_n(&pairs)?;
    report("the same, declined by the device", &device);

    let mut read = vec![0; data.len()];
    get_n(&even_rows(&snapshot), &mut read)?;
    report("get_n from the copy", &device);
    assert_eq!(read, data);

    if let Err(error) = set_n(&[batch[0], batch[0]], &data) {
        report(&format!("a bad batch ({error})"), &device);
    }
    Ok(())
}

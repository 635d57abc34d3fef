//! Where to cut a model into stages.

use std::collections::BTreeMap;
use std::ops::Range;

use llamero_models::checkpoint::Checkpoint;
use llamero_models::{Part, Spec, Weight};
use llamero_tensor::Tensor;

use super::quietly;
use crate::Error;

/// The blocks of each stage, such that the fullest stage's weights take as little of its `memory` as they can.
pub fn cut(checkpoint: &Checkpoint, memory: &[u64]) -> Result<Vec<Range<usize>>, Error> {
    let (spec, parts) = weigh(checkpoint, None)?;
    let blocks = spec.layers.len();
    let bounds = Vec::from_iter((0..=blocks).filter(|&block| spec.can_cut_before(block)));
    let most = if spec.is_causal { bounds.len() - 1 } else { 1 };
    if !(1..=most).contains(&memory.len()) {
        return Err(Error::Invalid(format!("this model can have 1 to {most} stages, not {}", memory.len())));
    }
    // Some families embed the tokens in every stage.
    let later =
        if memory.len() > 1 { weigh(checkpoint, Some(bounds[1]..blocks))?.1 } else { BTreeMap::new() };
    let bytes = |Range { start, end }| {
        let input = if start == 0 { &parts } else { &later }.get(&Part::Input);
        let head = parts.get(&Part::Head).filter(|_| end == blocks);
        let own = parts.range(Part::Block(start)..Part::Block(end)).map(|(_, bytes)| bytes);
        own.chain(input).chain(head).sum::<f64>()
    };
    Ok(balance(&bounds, memory, bytes))
}

/// The bytes of each part that a stage loads.
fn weigh(checkpoint: &Checkpoint, stage: Option<Range<usize>>) -> Result<(Spec, BTreeMap<Part, f64>), Error> {
    let (mut checkpoint, mut parts) = (checkpoint.clone(), BTreeMap::new());
    checkpoint.stage = stage;
    let mut count = |weight: Weight<'_>| {
        let tensor = Tensor::new(weight.dtype, weight.shape)?;
        *parts.entry(weight.part).or_default() += tensor.byte_len() as f64;
        Ok(tensor)
    };
    let spec = quietly(|| llamero_models::load(&checkpoint, &mut count))?.spec().clone();
    Ok((spec, parts))
}

/// Splits the span of `bounds` at some of them, into a range for each of `memory`.
fn balance(bounds: &[usize], memory: &[u64], bytes: impl Fn(Range<usize>) -> f64) -> Vec<Range<usize>> {
    // The best way for the stages so far to end at each bound: its largest share, and its ranges.
    let mut best = BTreeMap::from([(0, (0.0_f64, Vec::new()))]);
    for &room in memory {
        let reach = |&end: &usize| {
            let ways = best.range(..end).map(|(&start, (share, ranges))| {
                (share.max(bytes(start..end) / room.max(1) as f64), ranges, start)
            });
            let (share, ranges, start) = ways.min_by(|a, b| a.0.total_cmp(&b.0))?;
            Some((end, (share, ranges.iter().cloned().chain(std::iter::once(start..end)).collect())))
        };
        best = bounds.iter().filter_map(reach).collect();
    }
    best.pop_last().map(|(_, (_, ranges))| ranges).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cut_follows_memory_and_weight() {
        let every = Vec::from_iter(0..=12);
        let even = |blocks: Range<usize>| blocks.len() as f64;
        assert_eq!(balance(&every, &[7, 7], even), [0..6, 6..12]);
        assert_eq!(balance(&every, &[10, 20, 30], even), [0..2, 2..6, 6..12]);
        assert_eq!(balance(&every, &[0, 100], even), [0..1, 1..12]);
        assert_eq!(balance(&[0, 1, 2, 12], &[7, 7], even), [0..2, 2..12]);
        let with_head = |blocks: Range<usize>| (blocks.len() + if blocks.end == 12 { 4 } else { 0 }) as f64;
        assert_eq!(balance(&every, &[7, 7], with_head), [0..8, 8..12]);
    }
}

//! The definitions of the ops that look at a whole row.

use std::cmp::Ordering;

use super::array::dot;
use crate::{Reduction, SortOrder};

pub(super) fn layer_norm(row: &[f64], epsilon: f64) -> Vec<f64> {
    let mean = reduce(Reduction::Mean, row);
    let centred: Vec<_> = row.iter().map(|x| x - mean).collect();
    let deviation = (dot(&centred, &centred) / row.len() as f64 + epsilon).sqrt();
    centred.into_iter().map(|x| x / deviation).collect()
}

pub(super) fn l2_norm(row: &[f64], epsilon: f64) -> Vec<f64> {
    let length = larger(dot(row, row).sqrt(), epsilon);
    row.iter().map(|x| x / length).collect()
}

pub(super) fn softmax(mut scores: Vec<f64>) -> Vec<f64> {
    let max = reduce(Reduction::Max, &scores);
    if max == f64::NEG_INFINITY {
        return vec![0.0; scores.len()];
    }
    scores.iter_mut().for_each(|score| *score = (*score - max).exp());
    let sum: f64 = scores.iter().sum();
    scores.into_iter().map(|score| score / sum).collect()
}

pub(super) fn reduce(op: Reduction, row: &[f64]) -> f64 {
    match op {
        Reduction::Sum => row.iter().sum(),
        Reduction::Mean => row.iter().sum::<f64>() / row.len() as f64,
        Reduction::Max => row.iter().copied().fold(f64::NEG_INFINITY, larger),
    }
}

pub(super) fn argsort(row: &[f64], order: SortOrder, count: usize) -> Vec<f64> {
    let mut indices: Vec<_> = (0..row.len()).collect();
    indices.sort_by(|&a, &b| match order {
        SortOrder::Ascending => compare(row[a], row[b]),
        SortOrder::Descending => compare(row[b], row[a]),
    });
    indices.into_iter().take(count).map(|index| index as f64).collect()
}

/// The order of numbers, with NaN above them all.
fn compare(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

fn larger(a: f64, b: f64) -> f64 {
    if compare(a, b).is_lt() { b } else { a }
}

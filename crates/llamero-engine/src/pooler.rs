//! From the last hidden states of a text to its embedding.

use llamero_models::Pooling;

/// Takes the rows of one text, in order, from [`Pooler::first_row`] on.
#[derive(Debug)]
pub struct Pooler {
    pooling: Option<Pooling>,
    len: usize,
    position: usize,
    sums: Vec<f64>,
}

impl Pooler {
    /// For a text of `len` tokens. Without `pooling`, each token has an embedding of its own.
    pub fn new(pooling: Option<Pooling>, len: usize) -> Self {
        let position = if pooling == Some(Pooling::Last) { len.saturating_sub(1) } else { 0 };
        Self { pooling, len, position, sums: Vec::new() }
    }

    /// The position of the next row that it needs.
    pub fn first_row(&self) -> usize {
        self.position
    }

    /// Returns an embedding if `row` completes one.
    pub fn push(&mut self, row: &[f32]) -> Option<Vec<f32>> {
        self.position += 1;
        match self.pooling {
            Some(Pooling::First) if self.position > 1 => None,
            Some(Pooling::Mean) => {
                self.sums.resize(row.len(), 0.0);
                self.sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
                (self.position == self.len)
                    .then(|| self.sums.iter().map(|sum| (sum / self.len as f64) as f32).collect())
            }
            _ => Some(row.to_vec()),
        }
    }
}

/// Scales an embedding as llama.cpp does: a negative `norm` leaves it, 0 makes the largest magnitude 32,760, and any
/// other makes the norm of that order 1. Zeros stay zeros.
pub fn normalized(values: &[f32], norm: i32) -> Vec<f32> {
    const LARGEST_INT16: f64 = 32760.0;
    let magnitudes = || values.iter().map(|&value| f64::from(value).abs());
    let largest = magnitudes().fold(f64::MIN_POSITIVE, f64::max);
    let divisor = match norm {
        ..0 => 1.0,
        0 => largest / LARGEST_INT16,
        // Powers of ratios cannot overflow.
        _ => {
            largest
                * magnitudes()
                    .map(|value| (value / largest).powi(norm))
                    .sum::<f64>()
                    .max(1.0)
                    .powf(f64::from(norm).recip())
        }
    };
    values.iter().map(|&value| (f64::from(value) / divisor) as f32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_norm_scales_as_it_says() {
        for (norm, expected) in [
            (-1, [3.0, -4.0]),
            (0, [24570.0, -32760.0]),
            (1, [3.0 / 7.0, -4.0 / 7.0]),
            (2, [0.6, -0.8]),
            (i32::MAX, [0.75, -1.0]),
        ] {
            assert_eq!(normalized(&[3.0, -4.0], norm), expected);
            assert_eq!(normalized(&[0.0; 2], norm), [0.0; 2]);
        }
    }
}

//! Normalization. Inputs may have any float type; results are f32.

use crate::error::ensure;
use crate::{DType, Op, Result, Tensor};

impl Tensor {
    /// Divides each row by the root of its mean square plus `epsilon`, then multiplies it by `weight`.
    pub fn rms_norm(&self, weight: Option<&Self>, epsilon: f32) -> Result<Self> {
        let mut inputs = vec![self.norm_input(epsilon)?];
        if let Some(weight) = weight {
            weight.ensure_vector(DType::F32, self.shape()[0], "a norm's weight")?;
            inputs.push(weight.with_dense_rows()?);
        }
        Self::from_op(Op::RmsNorm { epsilon }, &inputs.iter().collect::<Vec<_>>(), DType::F32, &self.shape())
    }

    /// Subtracts from each row its mean, and divides it by the root of its variance plus `epsilon`.
    pub fn layer_norm(&self, epsilon: f32) -> Result<Self> {
        Self::from_op(Op::LayerNorm { epsilon }, &[&self.norm_input(epsilon)?], DType::F32, &self.shape())
    }

    /// Divides each row by its Euclidean length, or by `epsilon` if that is larger.
    pub fn l2_norm(&self, epsilon: f32) -> Result<Self> {
        Self::from_op(Op::L2Norm { epsilon }, &[&self.norm_input(epsilon)?], DType::F32, &self.shape())
    }

    /// [`Tensor::layer_norm`] over each group of channels of `[W, H, channels, batch]`.
    ///
    /// A group is `channels / groups` neighbouring channels, rounded up. The last takes what is left.
    pub fn group_norm(&self, groups: usize, epsilon: f32) -> Result<Self> {
        let [width, height, channels, batch] = self.shape();
        ensure!(groups > 0, Invalid, "the channels of {self} cannot form 0 groups");
        let normalize = |part: Self, group: usize| {
            let rows =
                part.contiguous()?.reshape(&[width * height * group, part.shape()[2] / group, batch])?;
            rows.layer_norm(epsilon)?.reshape(&part.shape())
        };
        let group = channels.div_ceil(groups);
        let in_full_groups = channels / group * group;
        let full = normalize(self.slice(2, 0..in_full_groups)?, group)?;
        if in_full_groups == channels {
            return Ok(full);
        }
        full.concat(&normalize(self.slice(2, in_full_groups..channels)?, channels - in_full_groups)?, 2)
    }

    /// The softmax of each row of `self * scale + mask`. A row that is all minus infinity gives zeros.
    ///
    /// The mask's rows are as long as this tensor's. It has one of them or at least as many, of which the first
    /// are used, and it repeats along dimensions 2 and 3.
    pub fn softmax(&self, scale: f32, mask: Option<&Self>) -> Result<Self> {
        let mut inputs = vec![self.as_f32_rows("the input of a softmax")?];
        if let Some(mask) = mask {
            mask.ensure_float("a mask")?;
            let ([n0, n1, n2, n3], [m0, m1, m2, m3]) = (self.shape(), mask.shape());
            let fits = m0 == n0 && (m1 == 1 || m1 >= n1) && n2.is_multiple_of(m2) && n3.is_multiple_of(m3);
            ensure!(fits, Invalid, "{mask} is no mask for {self}");
            inputs.push(mask.slice(1, 0..m1.min(n1))?.with_dense_rows()?);
        }
        Self::from_op(Op::Softmax { scale }, &inputs.iter().collect::<Vec<_>>(), DType::F32, &self.shape())
    }

    fn norm_input(&self, epsilon: f32) -> Result<Self> {
        ensure!(epsilon >= 0.0, Invalid, "a norm's epsilon cannot be {epsilon}");
        self.as_f32_rows("the input of a norm")
    }
}

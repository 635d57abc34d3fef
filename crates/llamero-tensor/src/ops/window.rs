//! Convolution and pooling. Inputs may have any float type; results are f32.

use crate::error::{ensure, error};
use crate::{DType, Op, Pooling, Result, Sliding, Tensor};

impl Tensor {
    /// Slides a `[K, channels, filters]` kernel, unflipped, along `[L, channels, batch]`. Gives
    /// `[OL, filters, batch]`.
    pub fn conv_1d(&self, kernel: &Self, sliding: Sliding) -> Result<Self> {
        let fits = self.shape()[1] == kernel.shape()[1] && self.shape()[3] == 1 && kernel.shape()[3] == 1;
        ensure!(fits, Invalid, "{kernel} is no 1-D kernel for {self}");
        let as_image = |tensor: &Self| tensor.permute([0, 2, 3, 1]);
        let image = as_image(self)?.conv_2d(&as_image(kernel)?, [sliding, Sliding::default()])?;
        let [len, _, filters, batch] = image.shape();
        image.reshape(&[len, filters, batch])
    }

    /// Slides a `[KW, KH, channels, filters]` kernel, unflipped, over `[W, H, channels, batch]`. Gives
    /// `[OW, OH, filters, batch]`.
    ///
    /// The values under every position of the kernel are copied out first, which takes `KW * KH` times the memory
    /// of the input at a stride of 1.
    pub fn conv_2d(&self, kernel: &Self, sliding: [Sliding; 2]) -> Result<Self> {
        let ([_, _, channels, batch], [k0, k1, kernel_channels, filters]) = (self.shape(), kernel.shape());
        ensure!(channels == kernel_channels, Invalid, "{kernel} is no kernel for {self}");
        let (size, taps) = ([k0, k1], k0 * k1 * channels);
        let [width, height] = self.positions(size, sliding)?;
        let input = self.as_f32_rows("the input of a convolution")?;
        let shape = [taps, width, height, batch];
        let patches = Self::from_op(Op::Unfold { size, sliding }, &[&input], DType::F32, &shape)?;

        // With the patches as the matrix, the product comes out in the result's order.
        let kernel = kernel.as_f32_rows("a kernel")?.contiguous()?.reshape(&[taps, filters])?;
        let for_each_image = kernel.view(&[taps, filters, batch], &[kernel.strides()[1], 0], 0)?;
        let product = patches.reshape(&[taps, width * height, batch])?.matmul(&for_each_image)?;
        product.reshape(&[width, height, filters, batch])
    }

    /// Slides a window of `size` values along each row.
    pub fn pool_1d(&self, pooling: Pooling, size: usize, sliding: Sliding) -> Result<Self> {
        self.pool_2d(pooling, [size, 1], [sliding, Sliding::default()])
    }

    /// Slides a window of `size` values over `[W, H, channels, batch]`. Gives `[OW, OH, channels, batch]`.
    pub fn pool_2d(&self, pooling: Pooling, size: [usize; 2], sliding: [Sliding; 2]) -> Result<Self> {
        let ([width, height], [_, _, channels, batch]) = (self.positions(size, sliding)?, self.shape());
        // Every tap takes time, even one that reads padding.
        const MAX_OVERHANG: usize = 1 << 12;
        let is_near = |dim: usize| size[dim].saturating_sub(self.shape()[dim]) <= MAX_OVERHANG;
        ensure!(is_near(0) && is_near(1), Invalid, "a window of {size:?} is far larger than {self}");
        let input = self.as_f32_rows("the input of a pooling")?;
        Self::from_op(
            Op::Pool { pooling, size, sliding },
            &[&input],
            DType::F32,
            &[width, height, channels, batch],
        )
    }

    /// How many positions a window takes along dimensions 0 and 1.
    ///
    /// Back ends may rely on this: counted from the start of the padding, every tap's index fits an `isize`.
    fn positions(&self, size: [usize; 2], sliding: [Sliding; 2]) -> Result<[usize; 2]> {
        let along = |dim: usize| {
            let Sliding { stride, padding, dilation } = sliding[dim];
            let count = || {
                let padded = padding.checked_mul(2)?.checked_add(self.shape()[dim])?;
                let span = size[dim].checked_sub(1)?.checked_mul(dilation)?.checked_add(1)?;
                let room =
                    padded.checked_sub(span).filter(|_| isize::try_from(padded).is_ok() && dilation > 0)?;
                Some(room.checked_div(stride)? + 1)
            };
            count().ok_or_else(|| {
                error!(
                    Invalid,
                    "a window of {} with stride {stride}, padding {padding} and dilation {dilation} does not fit \
                     dimension {dim} of {self}",
                    size[dim]
                )
            })
        };
        Ok([along(0)?, along(1)?])
    }
}

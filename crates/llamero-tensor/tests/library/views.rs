//! Shapes, names and views.

use llamero_tensor::{DType, ErrorKind, Tensor};

use crate::support::{counting, kind, values};

#[test]
fn dimensions_are_innermost_first() {
    let tensor = Tensor::new(DType::F32, &[2, 3, 4]).unwrap().named("x");
    assert_eq!(
        (tensor.shape(), tensor.dims(), tensor.strides()),
        ([2, 3, 4, 1], &[2, 3, 4][..], [4, 8, 24, 96])
    );
    assert_eq!((tensor.elements(), tensor.byte_len()), (24, 96));
    assert_eq!(tensor.to_string(), "tensor \"x\" f32[2, 3, 4]");
    // A Q8_0 block is 32 values in 34 bytes.
    assert_eq!(Tensor::new(DType::Q8_0, &[64, 3]).unwrap().strides(), [34, 68, 204, 204]);
}

#[test]
fn impossible_shapes_are_errors() {
    for shape in [&[][..], &[1; 5], &[3, 0], &[usize::MAX], &[1 << 31, 1 << 31, 1 << 31]] {
        assert_eq!(kind(Tensor::new(DType::F32, shape)), ErrorKind::Invalid, "{shape:?}");
    }
    assert_eq!(kind(Tensor::new(DType::Q8_0, &[33])), ErrorKind::Invalid);
}

#[test]
fn views_show_the_values_that_they_cover() {
    let x = counting(&[4, 3]);
    assert_eq!(values(&x.slice(0, 1..3).unwrap()), [1.0, 2.0, 5.0, 6.0, 9.0, 10.0]);
    assert_eq!(values(&x.slice(1, 2..3).unwrap()), [8.0, 9.0, 10.0, 11.0]);
    assert_eq!(values(&x.view(&[1, 3], &[20], 4).unwrap()), [1.0, 6.0, 11.0]);
    assert_eq!(values(&x.view(&[2, 2], &[0], 8).unwrap()), [2.0, 3.0, 2.0, 3.0]);
    let lower = x.slice(1, 1..3).unwrap();
    assert_eq!(values(&lower.view(&[2], &[], 4).unwrap()), [5.0, 6.0]);
    assert_eq!(
        values(&lower.reshape(&[2, 4]).unwrap().transpose().unwrap()),
        [4.0, 6.0, 8.0, 10.0, 5.0, 7.0, 9.0, 11.0]
    );
    assert_eq!(values(&lower.base()), values(&x));
}

#[test]
fn permute_sends_each_dimension_to_the_position_given() {
    let permuted = counting(&[2, 3, 4]).permute([2, 0, 1, 3]).unwrap();
    assert_eq!((permuted.shape(), permuted.is_contiguous()), ([3, 4, 2, 1], false));
    let expected: Vec<_> = (0..24).map(|i| (i / 12 + i % 3 * 2 + i / 3 % 4 * 6) as f32).collect();
    assert_eq!(values(&permuted), expected);
}

#[test]
fn writing_to_a_view_leaves_its_gaps_alone() {
    let x = counting(&[3, 3]);
    x.slice(0, 1..3).unwrap().transpose().unwrap().set(&[-1.0f32, -2.0, -3.0, -4.0, -5.0, -6.0]).unwrap();
    x.slice(0, 1..2).unwrap().memset(0, 4, 8).unwrap();
    assert_eq!(values(&x), [0.0, -1.0, -4.0, 3.0, 0.0, -5.0, 6.0, 0.0, -6.0]);
}

#[test]
fn views_that_do_not_fit_are_errors() {
    let (x, blocks) = (counting(&[4, 3]), Tensor::new(DType::Q8_0, &[64, 2]).unwrap());
    let far = usize::MAX - 3;
    for view in [
        x.view(&[4, 3], &[16], 4),
        x.view(&[1], &[], far),
        x.view(&[1, 3], &[far], 0),
        x.slice(0, 2..5),
        x.slice(0, 2..2),
        x.slice(4, 0..1),
    ] {
        assert_eq!(kind(view), ErrorKind::OutOfRange);
    }
    for view in [
        x.view(&[2, 2], &[], 0),
        x.view(&[2, 2], &[6], 0),
        x.view(&[2], &[], 2),
        x.reshape(&[5, 2]),
        x.transpose().unwrap().reshape(&[12]),
        x.permute([0, 1, 1, 3]),
        x.permute([0, 1, 2, 4]),
        blocks.slice(0, 16..48),
        blocks.transpose(),
    ] {
        assert_eq!(kind(view), ErrorKind::Invalid);
    }
}

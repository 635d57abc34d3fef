//! The adapter for memory that has single copies only.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use llamero_tensor::backend::batched;
use llamero_tensor::copy_n;

use crate::support::{Plain, filled, values};

#[test]
fn one_refused_copy_keeps_the_device_from_doing_any() {
    // Whichever way the batch is sorted, one of the refused positions comes after an accepted copy.
    for (lens, on_device) in [([1, 2, 2], 3), ([3, 2, 1], 0), ([1, 3, 2], 0), ([1, 2, 3], 0)] {
        let copies = Arc::new(AtomicUsize::new(0));
        let memory = batched(Plain { longest_copy: 8, copies: copies.clone() });
        let expected = lens.map(|len| vec![len as f32; len]);
        let sources = expected.each_ref().map(|values| filled(&memory, values));
        let targets = lens.map(|len| filled(&memory, &vec![0.0; len]));

        copy_n(&sources.iter().zip(&targets).collect::<Vec<_>>()).unwrap();
        assert_eq!((copies.load(Ordering::Relaxed), targets.each_ref().map(values)), (on_device, expected));
    }
}

#[test]
fn a_second_device_of_the_same_kind_is_reached_through_the_host() {
    let copies = Arc::new(AtomicUsize::new(0));
    let [a, b] = [(); 2].map(|()| batched(Plain { longest_copy: usize::MAX, copies: copies.clone() }));
    let target = filled(&b, &[0.0]);
    target.copy_from(&filled(&a, &[5.0])).unwrap();
    assert_eq!((copies.load(Ordering::Relaxed), values(&target)), (0, vec![5.0]));
}

//! State that a forked child must not inherit.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

/// A value that starts afresh after a fork, since the threads and devices behind it stay with the parent.
///
/// It is never dropped: in a child that would wait for those threads, and at exit the drivers may be gone.
#[derive(Default)]
pub struct PerProcess<T>(ManuallyDrop<RefCell<(u32, T)>>);

impl<T: Default> PerProcess<T> {
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let (mut state, process) = (self.0.borrow_mut(), std::process::id());
        if state.0 != process {
            std::mem::forget(std::mem::replace(&mut *state, (process, T::default())));
        }
        work(&mut state.1)
    }
}

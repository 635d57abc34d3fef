//! A value that Python's threads share, and that depends on threads of the process that made it.

use std::process;
use std::sync::{Mutex, PoisonError};

use crate::error::{Result, invalid};

pub struct Locked<T> {
    /// `None` once it is closed.
    value: Mutex<Option<T>>,
    what: &'static str,
    process: u32,
}

impl<T> Locked<T> {
    pub fn new(what: &'static str, value: T) -> Self {
        Self { value: Mutex::new(Some(value)), what, process: process::id() }
    }

    /// `work` must not use Python.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        self.check_process()?;
        let mut value = self.value.lock().unwrap_or_else(PoisonError::into_inner);
        work(value.as_mut().ok_or_else(|| invalid(format_args!("the {} is closed", self.what)))?)
    }

    pub fn close(&self) -> Option<T> {
        self.check_process().ok()?;
        self.value.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn check_process(&self) -> Result<()> {
        if self.process == process::id() {
            return Ok(());
        }
        Err(invalid(format_args!("the {} was made before a fork; make another in this process", self.what)))
    }
}

impl<T> Drop for Locked<T> {
    fn drop(&mut self) {
        // A forked child has none of the threads that the value would wait for.
        if self.check_process().is_err() {
            std::mem::forget(self.value.get_mut().unwrap_or_else(PoisonError::into_inner).take());
        }
    }
}

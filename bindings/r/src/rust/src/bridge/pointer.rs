//! Handles as R's external pointers.
//!
//! A pointer's address is only ever a key into a table, so no pointer that R code can produce is followed.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_void};

use savvy::ffi::SEXP;
use savvy::{Sexp, unwind_protect};

use super::PerProcess;
use super::handle::AnyHandle;

unsafe extern "C" {
    static R_NilValue: SEXP;
    fn R_ClearExternalPtr(pointer: SEXP);
    fn R_ExternalPtrAddr(pointer: SEXP) -> *mut c_void;
    fn R_ExternalPtrTag(pointer: SEXP) -> SEXP;
    fn R_MakeExternalPtr(address: *mut c_void, tag: SEXP, protected: SEXP) -> SEXP;
    fn R_RegisterCFinalizerEx(pointer: SEXP, finalizer: Option<unsafe extern "C" fn(SEXP)>, at_exit: c_int);
    fn Rf_install(name: *const c_char) -> SEXP;
    fn Rf_protect(object: SEXP) -> SEXP;
    fn Rf_unprotect(count: c_int);
}

/// `init.c` makes this symbol when the package loads, so looking it up allocates nothing.
const TAG: *const c_char = c"llamero_handle".as_ptr();

thread_local! {
    /// Each handle that R holds, and the number of pointers to it.
    static HELD: PerProcess<HashMap<usize, (AnyHandle, usize)>> = PerProcess::default();
}

/// What an R object turns out to be.
pub enum Pointee {
    Live(AnyHandle),
    /// One of ours, but deserialized, inherited through a fork, or already finalized.
    Stale,
    Foreign,
}

pub fn look_up(object: &Sexp) -> Pointee {
    // SAFETY: this is R's thread, and the object is an external pointer.
    if !object.is_external_pointer() || unsafe { R_ExternalPtrTag(object.0) != Rf_install(TAG) } {
        return Pointee::Foreign;
    }
    // SAFETY: as above.
    let id = unsafe { R_ExternalPtrAddr(object.0) }.addr();
    let found = HELD.with(|held| held.with(|held| held.get(&id).map(|(handle, _)| handle.clone())));
    found.map_or(Pointee::Stale, Pointee::Live)
}

/// Pointers to one object have one address, so `identical()` holds for them.
pub fn make(handle: AnyHandle) -> savvy::Result<Sexp> {
    let id = handle.id();
    // SAFETY: this is R's thread, the pointer is protected while R allocates, and the closure owns nothing to drop.
    let pointer = unsafe {
        unwind_protect(|| {
            let address = std::ptr::without_provenance_mut(id);
            let pointer = Rf_protect(R_MakeExternalPtr(address, Rf_install(TAG), R_NilValue));
            R_RegisterCFinalizerEx(pointer, Some(finalize), 0);
            Rf_unprotect(1);
            pointer
        })
    }?;
    HELD.with(|held| held.with(|held| held.entry(id).or_insert((handle, 0)).1 += 1));
    Ok(Sexp(pointer))
}

unsafe extern "C" fn finalize(pointer: SEXP) {
    // SAFETY: R calls this on its thread, with a pointer from `make`. Another finalizer may still hold it.
    let id = unsafe {
        let id = R_ExternalPtrAddr(pointer).addr();
        R_ClearExternalPtr(pointer);
        id
    };
    let release = |held: &mut HashMap<usize, (AnyHandle, usize)>| {
        let pointers = &mut held.get_mut(&id)?.1;
        *pointers -= 1;
        if *pointers == 0 { held.remove(&id) } else { None }
    };
    // There is nobody to report a panic to.
    _ = crate::guarded(|| {
        drop(HELD.with(|held| held.with(release)));
        Ok(())
    });
}

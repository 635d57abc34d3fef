//! Objects that R code can free while other objects still refer to them.

use std::any::Any;
use std::cell::{Ref, RefCell, RefMut};
use std::rc::{Rc, Weak};

use crate::Result;

/// Something that R holds by a handle.
pub trait Object: 'static {
    /// What messages call it.
    const KIND: &'static str;
}

/// An object, or what became of it.
type Slot<T> = RefCell<Result<T, &'static str>>;

/// A shared reference to an object. It lives until it is freed, or until nothing refers to it.
pub struct Handle<T>(Rc<Slot<T>>);

/// A reference that keeps nothing alive.
pub struct WeakHandle<T>(Weak<Slot<T>>);

/// A handle of any kind.
#[derive(Clone)]
pub struct AnyHandle {
    slot: Rc<dyn Any>,
    pub kind: &'static str,
}

impl<T: Object> Handle<T> {
    pub fn new(object: T) -> Self {
        Self(Rc::new(RefCell::new(Ok(object))))
    }

    pub fn get(&self) -> Result<Ref<'_, T>> {
        Ref::filter_map(self.0.try_borrow()?, |slot| slot.as_ref().ok()).map_err(|slot| Self::gone(&slot))
    }

    pub fn get_mut(&self) -> Result<RefMut<'_, T>> {
        RefMut::filter_map(self.0.try_borrow_mut()?, |slot| slot.as_mut().ok())
            .map_err(|slot| Self::gone(&slot))
    }

    /// Takes the object out, if it is still there. `fate` completes "the tensor ..." for those who use it later.
    pub fn free(&self, fate: &'static str) -> Option<T> {
        let is_live = self.0.borrow().is_ok();
        is_live.then(|| self.0.replace(Err(fate)).ok()).flatten()
    }

    /// The object, if this is the last reference to it.
    pub fn into_inner(self) -> Option<T> {
        Rc::into_inner(self.0)?.into_inner().ok()
    }

    /// A number that no other live handle has.
    pub fn id(&self) -> usize {
        Rc::as_ptr(&self.0).addr()
    }

    pub fn downgrade(&self) -> WeakHandle<T> {
        WeakHandle(Rc::downgrade(&self.0))
    }

    pub(super) fn erased(self) -> AnyHandle {
        AnyHandle { slot: self.0, kind: T::KIND }
    }

    fn gone(slot: &Result<T, &'static str>) -> crate::Error {
        format!("the {} {}", T::KIND, slot.as_ref().err().unwrap_or(&"is gone")).into()
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> WeakHandle<T> {
    pub fn upgrade(&self) -> Option<Handle<T>> {
        self.0.upgrade().map(Handle)
    }
}

impl AnyHandle {
    pub fn id(&self) -> usize {
        Rc::as_ptr(&self.slot).addr()
    }

    pub fn downcast<T: Object>(&self) -> Option<Handle<T>> {
        self.slot.clone().downcast().ok().map(Handle)
    }
}

//! What a routine returns.

use savvy::{NullSexp, OwnedListSexp, OwnedRealSexp, Sexp};

use super::handle::AnyHandle;
use super::{Handle, Object, pointer};

/// An R object that R has not allocated yet.
pub enum Value {
    Null,
    Flags(Vec<bool>),
    Integers(Vec<i32>),
    Reals(Vec<f64>),
    /// Become doubles with no copy in between.
    Floats(Vec<f32>),
    Bytes(Vec<u8>),
    Texts(Vec<String>),
    List(Vec<Value>),
    Record(Vec<(String, Value)>),
    Handle(AnyHandle),
}

impl Value {
    pub fn record<const N: usize>(fields: [(&str, Self); N]) -> Self {
        Self::Record(fields.map(|(name, value)| (name.to_owned(), value)).into())
    }

    /// An R integer. Sizes, which may not fit one, convert to doubles.
    pub fn count(count: usize) -> Self {
        i32::try_from(count).map_or_else(|_| count.into(), Self::from)
    }

    pub fn sizes(sizes: &[usize]) -> Self {
        Self::Reals(sizes.iter().map(|&size| size as f64).collect())
    }

    /// The result is not protected.
    pub fn into_r(self) -> savvy::Result<Sexp> {
        match self {
            Self::Null => Ok(NullSexp.into()),
            Self::Flags(flags) => flags.try_into(),
            Self::Integers(integers) => integers.try_into(),
            Self::Reals(reals) => reals.try_into(),
            Self::Floats(floats) => {
                let mut reals = OwnedRealSexp::new(floats.len())?;
                reals.iter_mut().zip(floats).for_each(|(real, float)| *real = float.into());
                reals.into()
            }
            Self::Bytes(bytes) => bytes.try_into(),
            Self::Texts(texts) => Vec::from_iter(texts.iter().map(|text| without_nul(text))).try_into(),
            Self::List(items) => {
                let mut list = OwnedListSexp::new(items.len(), false)?;
                for (index, item) in items.into_iter().enumerate() {
                    list.set_value(index, item.into_r()?)?;
                }
                list.into()
            }
            Self::Record(fields) => {
                let mut list = OwnedListSexp::new(fields.len(), true)?;
                for (index, (name, value)) in fields.into_iter().enumerate() {
                    list.set_value(index, value.into_r()?)?;
                    list.set_name(index, &without_nul(&name))?;
                }
                list.into()
            }
            Self::Handle(handle) => pointer::make(handle),
        }
    }
}

/// R's strings cannot hold it.
fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

macro_rules! conversions {
    ($($type:ty, |$value:pat_param| $converted:expr;)+) => {
        $(impl From<$type> for Value {
            fn from($value: $type) -> Self {
                $converted
            }
        })+
    };
}

conversions! {
    (), |()| Self::Null;
    bool, |flag| Self::Flags(vec![flag]);
    i32, |integer| Self::Integers(vec![integer]);
    f64, |real| Self::Reals(vec![real]);
    usize, |size| Self::sizes(&[size]);
    u64, |size| Self::Reals(vec![size as f64]);
    String, |text| Self::Texts(vec![text]);
    &str, |text| Self::Texts(vec![text.to_owned()]);
}

impl<T: Object> From<Handle<T>> for Value {
    fn from(handle: Handle<T>) -> Self {
        Self::Handle(handle.erased())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

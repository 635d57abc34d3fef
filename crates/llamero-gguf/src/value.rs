//! Metadata values, and their conversions to and from Rust types.

use crate::printable;

/// Calls `$apply!` with each GGUF type but the array: its variant, Rust type and number in a file.
macro_rules! with_value_types {
    ($apply:ident) => {
        $apply! {
            U8(u8) = 0, I8(i8) = 1, U16(u16) = 2, I16(i16) = 3, U32(u32) = 4, I32(i32) = 5,
            F32(f32) = 6, Bool(bool) = 7, String(String) = 8, U64(u64) = 10, I64(i64) = 11, F64(f64) = 12
        }
    };
}
pub(crate) use with_value_types;

macro_rules! declare_values {
    ($($variant:ident($type:ty) = $id:literal),*) => {
        /// One metadata value, of the type that it has in the file.
        #[derive(Debug, Clone, PartialEq)]
        pub enum Value {
            $(#[doc = concat!("One `", stringify!($type), "`.")] $variant($type),)*
            /// A list of values of one type.
            Array(Array),
        }

        /// A list of metadata values of one type.
        #[derive(Debug, Clone, PartialEq)]
        pub enum Array {
            $(#[doc = concat!("A list of `", stringify!($type), "`.")] $variant(Vec<$type>),)*
            /// A list of lists.
            Array(Vec<Array>),
        }

        $(
            impl From<$type> for Value {
                fn from(value: $type) -> Self {
                    Self::$variant(value)
                }
            }

            impl From<Vec<$type>> for Array {
                fn from(items: Vec<$type>) -> Self {
                    Self::$variant(items)
                }
            }
        )*

        impl Value {
            /// The stored type, such as `u32`, `string` or `[f32]`.
            pub fn type_name(&self) -> String {
                match self {
                    $(Self::$variant(_) => stringify!($type).to_lowercase(),)*
                    $(Self::Array(Array::$variant(_)) => format!("[{}]", stringify!($type).to_lowercase()),)*
                    Self::Array(Array::Array(_)) => "[array]".to_owned(),
                }
            }

            /// A few printable words that tell a user what the value is.
            pub(crate) fn describe(&self) -> String {
                match self {
                    $(Self::$variant(value) => {
                        format!("the {} {}", stringify!($type).to_lowercase(), printable(&value.to_string()))
                    })*
                    $(Self::Array(Array::$variant(items)) => {
                        format!("a list of {} {} values", items.len(), stringify!($type).to_lowercase())
                    })*
                    Self::Array(Array::Array(lists)) => format!("a list of {} lists", lists.len()),
                }
            }
        }

        impl Array {
            /// The number of items.
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(items) => items.len(),)*
                    Self::Array(lists) => lists.len(),
                }
            }

            /// Whether there are no items.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// A copy of one item.
            pub fn get(&self, index: usize) -> Option<Value> {
                match self {
                    $(Self::$variant(items) => items.get(index).cloned().map(Value::$variant),)*
                    Self::Array(lists) => lists.get(index).cloned().map(Value::Array),
                }
            }
        }
    };
}
with_value_types!(declare_values);

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

/// Counts are stored as `u32` where they fit, which is the type that llama.cpp insists on.
impl From<usize> for Value {
    fn from(count: usize) -> Self {
        u32::try_from(count).map_or(Self::U64(count as u64), Self::U32)
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl<T> From<Vec<T>> for Value
where
    Array: From<Vec<T>>,
{
    fn from(items: Vec<T>) -> Self {
        Self::Array(items.into())
    }
}

impl From<Vec<&str>> for Array {
    fn from(texts: Vec<&str>) -> Self {
        Self::String(texts.into_iter().map(str::to_owned).collect())
    }
}

impl Value {
    fn integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(n) => n.into(),
            Self::I8(n) => n.into(),
            Self::U16(n) => n.into(),
            Self::I16(n) => n.into(),
            Self::U32(n) => n.into(),
            Self::I32(n) => n.into(),
            Self::U64(n) => n.into(),
            Self::I64(n) => n.into(),
            _ => return None,
        })
    }
}

/// A type that a [`Value`] can be read as. Integers convert between all widths where the value fits.
pub trait FromValue<'a>: Sized {
    /// The type in words, to follow "should be".
    fn expected() -> String;

    /// The converted value, or `None` if it has another type or is out of range.
    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! integers_from_value {
    ($($type:ty => $expected:literal,)*) => {$(
        impl FromValue<'_> for $type {
            fn expected() -> String {
                $expected.to_owned()
            }

            fn from_value(value: &Value) -> Option<Self> {
                value.integer()?.try_into().ok()
            }
        }
    )*};
}

integers_from_value! {
    usize => "a non-negative integer",
    u64 => "a non-negative integer",
    u32 => "a non-negative 32-bit integer",
    u16 => "a non-negative 16-bit integer",
    i32 => "a 32-bit integer",
}

impl FromValue<'_> for f32 {
    fn expected() -> String {
        "a number".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        match *value {
            Value::F32(x) => Some(x),
            Value::F64(x) => Some(x as f32),
            _ => value.integer().map(|n| n as f32),
        }
    }
}

impl FromValue<'_> for bool {
    fn expected() -> String {
        "true or false".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Bool(flag) = value { Some(*flag) } else { None }
    }
}

impl<'a> FromValue<'a> for &'a str {
    fn expected() -> String {
        "a string".to_owned()
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::String(text) = value { Some(text) } else { None }
    }
}

impl<'a> FromValue<'a> for &'a [String] {
    fn expected() -> String {
        "a list of strings".to_owned()
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::Array(Array::String(texts)) => Some(texts),
            Value::Array(array) if array.is_empty() => Some(&[]),
            _ => None,
        }
    }
}

impl<T: for<'item> FromValue<'item>> FromValue<'_> for Vec<T> {
    fn expected() -> String {
        format!("a list in which each item is {}", T::expected())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::Array(array) = value else { return None };
        (0..array.len()).map(|index| T::from_value(&array.get(index)?)).collect()
    }
}

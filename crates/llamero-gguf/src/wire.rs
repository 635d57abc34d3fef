//! How numbers, strings and metadata values are spelled in a header.
//!
//! Numbers are little-endian. A string is a `u64` length and UTF-8. A value is a `u32` type and its
//! content. An array's content is a `u32` item type, a `u64` count and the items.

use std::io::{BufReader, Read};

use crate::value::with_value_types;
use crate::{Array, FileProblem, FileRange, Value};

const ARRAY_TYPE: u32 = 9;
const MAX_ARRAY_DEPTH: usize = 4;
/// The largest real headers take tens of megabytes. The cap bounds what a damaged count can allocate.
const MAX_HEADER_BYTES: u64 = 256 << 20;

/// Reads a header from the start of a file, checking every length before it is used.
pub(crate) struct Decoder<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    position: u64,
    file_len: u64,
}

impl<'a> Decoder<'a> {
    pub fn new(file: &'a FileRange) -> Self {
        let input: Box<dyn Read> = Box::new(file.reader());
        Self { input: BufReader::with_capacity(1 << 16, input), position: 0, file_len: file.size() }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn read<T: Wire>(&mut self) -> Result<T, FileProblem> {
        T::decode(self)
    }

    /// Reads a count of items that take at least `item_bytes` each, and checks that they can be there.
    fn count(&mut self, item_bytes: usize) -> Result<usize, FileProblem> {
        let count = self.read::<u64>()?;
        self.require(count.saturating_mul(item_bytes as u64))?;
        Ok(count as usize)
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N], FileProblem> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<(), FileProblem> {
        self.require(buffer.len() as u64)?;
        self.position += buffer.len() as u64;
        Ok(self.input.read_exact(buffer)?)
    }

    fn require(&self, bytes: u64) -> Result<(), FileProblem> {
        let needed = self.position.saturating_add(bytes);
        if needed > MAX_HEADER_BYTES {
            return Err(FileProblem::Damaged(format!("its header claims to take {needed} bytes or more")));
        }
        if needed > self.file_len {
            return Err(FileProblem::Truncated { len: self.file_len, needed });
        }
        Ok(())
    }

    fn list<T>(
        &mut self,
        item_bytes: usize,
        item: impl Fn(&mut Self) -> Result<T, FileProblem>,
    ) -> Result<Vec<T>, FileProblem> {
        let count = self.count(item_bytes)?;
        let mut items = reserve(count)?;
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

fn reserve<T>(count: usize) -> Result<Vec<T>, FileProblem> {
    let mut items = Vec::new();
    let no_room = |_| FileProblem::OutOfMemory(count.saturating_mul(size_of::<T>()));
    items.try_reserve_exact(count).map_err(no_room)?;
    Ok(items)
}

/// Something that can stand in a header.
pub(crate) trait Wire: Sized {
    /// The size of the shortest encoding.
    const MIN_BYTES: usize;

    fn decode(input: &mut Decoder) -> Result<Self, FileProblem>;

    fn encode(&self, output: &mut Vec<u8>);
}

macro_rules! wire_numbers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            const MIN_BYTES: usize = size_of::<Self>();

            fn decode(input: &mut Decoder) -> Result<Self, FileProblem> {
                input.bytes().map(Self::from_le_bytes)
            }

            fn encode(&self, output: &mut Vec<u8>) {
                output.extend(self.to_le_bytes());
            }
        }
    )*};
}
wire_numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Wire for bool {
    const MIN_BYTES: usize = 1;

    fn decode(input: &mut Decoder) -> Result<Self, FileProblem> {
        Ok(input.read::<u8>()? != 0)
    }

    fn encode(&self, output: &mut Vec<u8>) {
        output.push((*self).into());
    }
}

impl Wire for String {
    const MIN_BYTES: usize = 8;

    fn decode(input: &mut Decoder) -> Result<Self, FileProblem> {
        let len = input.count(1)?;
        let mut bytes = reserve(len)?;
        bytes.resize(len, 0);
        input.fill(&mut bytes)?;
        // One malformed token or description should not make a whole model unusable.
        Ok(Self::from_utf8(bytes).unwrap_or_else(|error| Self::from_utf8_lossy(error.as_bytes()).into()))
    }

    fn encode(&self, output: &mut Vec<u8>) {
        encode_str(self, output);
    }
}

pub(crate) fn encode_str(text: &str, output: &mut Vec<u8>) {
    (text.len() as u64).encode(output);
    output.extend(text.as_bytes());
}

fn encode_list<T>(item_type: u32, items: &[T], encode: impl Fn(&T, &mut Vec<u8>), output: &mut Vec<u8>) {
    item_type.encode(output);
    (items.len() as u64).encode(output);
    for item in items {
        encode(item, output);
    }
}

fn unknown_type(id: u32) -> FileProblem {
    FileProblem::Damaged(format!("a metadata value has the unknown type {id}"))
}

macro_rules! wire_values {
    ($($variant:ident($type:ty) = $id:literal),*) => {
        impl Wire for Value {
            const MIN_BYTES: usize = 5;

            fn decode(input: &mut Decoder) -> Result<Self, FileProblem> {
                match input.read()? {
                    $($id => input.read().map(Self::$variant),)*
                    ARRAY_TYPE => decode_array(input, 1).map(Self::Array),
                    other => Err(unknown_type(other)),
                }
            }

            fn encode(&self, output: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(value) => {
                        u32::encode(&$id, output);
                        value.encode(output);
                    })*
                    Self::Array(array) => {
                        ARRAY_TYPE.encode(output);
                        encode_array(array, output);
                    }
                }
            }
        }

        fn decode_array(input: &mut Decoder, depth: usize) -> Result<Array, FileProblem> {
            match input.read()? {
                $($id => input.list(<$type>::MIN_BYTES, Decoder::read).map(Array::$variant),)*
                ARRAY_TYPE if depth < MAX_ARRAY_DEPTH => {
                    let empty_array_bytes = u32::MIN_BYTES + u64::MIN_BYTES;
                    input.list(empty_array_bytes, |input| decode_array(input, depth + 1)).map(Array::Array)
                }
                ARRAY_TYPE => Err(FileProblem::Damaged("metadata arrays are nested too deeply".into())),
                other => Err(unknown_type(other)),
            }
        }

        fn encode_array(array: &Array, output: &mut Vec<u8>) {
            match array {
                $(Array::$variant(items) => encode_list($id, items, Wire::encode, output),)*
                Array::Array(arrays) => encode_list(ARRAY_TYPE, arrays, encode_array, output),
            }
        }
    };
}
with_value_types!(wire_values);

impl Value {
    /// The value as a file spells it, type included. Unlike a derived hash, this never changes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        bytes
    }
}

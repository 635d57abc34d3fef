//! Hundreds of thousands of short strings, without an allocation for each.

use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

/// Byte strings stored end to end, numbered from zero.
pub(super) struct StringList {
    bytes: Vec<u8>,
    /// Where each string starts, then where the last one ends.
    bounds: Vec<usize>,
}

impl StringList {
    pub fn new() -> Self {
        Self { bytes: Vec::new(), bounds: vec![0] }
    }

    /// Adds the string that `write` appends to its argument.
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.bounds.push(self.bytes.len());
    }

    /// The string numbered `index`; empty if there is none.
    pub fn get(&self, index: u32) -> &[u8] {
        match self.bounds.get(index as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start..end],
            _ => &[],
        }
    }
}

/// Which of several equal strings a [`StringIndex`] finds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duplicates {
    FirstWins,
    LastWins,
}

/// Finds the position of a string in the list that the index was made from.
pub(super) struct StringIndex {
    strings: StringList,
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl StringIndex {
    pub fn new(source: &[String], duplicates: Duplicates) -> Self {
        let mut strings = StringList::new();
        let mut table = HashTable::with_capacity(source.len());
        let hasher = DefaultHashBuilder::default();
        for (text, index) in source.iter().map(String::as_bytes).zip(0..u32::MAX) {
            strings.push_with(|bytes| bytes.extend_from_slice(text));
            let rehash = |&other: &u32| hasher.hash_one(strings.get(other));
            match table.entry(hasher.hash_one(text), |&other| strings.get(other) == text, rehash) {
                Entry::Occupied(_) if duplicates == Duplicates::FirstWins => {}
                entry => drop(entry.insert(index)),
            }
        }
        Self { strings, table, hasher }
    }

    pub fn find(&self, text: &str) -> Option<u32> {
        let text = text.as_bytes();
        self.table.find(self.hasher.hash_one(text), |&index| self.strings.get(index) == text).copied()
    }
}

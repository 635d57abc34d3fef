//! Numbered units of memory, and how many holders each has.

use std::collections::{BTreeMap, BTreeSet};

pub(super) struct Pool {
    capacity: usize,
    /// For each unit that has ever been used.
    holders: Vec<u32>,
    /// The lowest unit goes first, so that host memory is committed only as it is needed.
    released: BTreeSet<u32>,
}

/// Units for sequences that will take the place of others.
#[derive(Default)]
pub(crate) struct Choice {
    pub units: Vec<u32>,
    /// How many of them are free. The others come last, and only the replaced sequences hold them.
    pub free: usize,
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, holders: Vec::new(), released: BTreeSet::new() }
    }

    pub fn free(&self) -> usize {
        self.capacity + self.released.len() - self.holders.len()
    }

    pub fn holders(&self, unit: u32) -> usize {
        self.holders[unit as usize] as usize
    }

    /// Holds a free unit. The caller knows that there is one.
    pub fn take(&mut self) -> u32 {
        let unit = self.released.first().copied().unwrap_or(self.holders.len() as u32);
        self.hold(unit);
        unit
    }

    pub fn hold(&mut self, unit: u32) {
        while self.holders.len() <= unit as usize {
            self.released.insert(self.holders.len() as u32);
            self.holders.push(0);
        }
        if self.holders[unit as usize] == 0 {
            self.released.remove(&unit);
        }
        self.holders[unit as usize] += 1;
    }

    pub fn release(&mut self, unit: u32) {
        self.holders[unit as usize] -= 1;
        if self.holders[unit as usize] == 0 {
            self.released.insert(unit);
        }
    }

    /// Up to `needed` units that are free, or would be once each of `replaced` was released.
    pub fn choose(&self, needed: usize, replaced: impl Iterator<Item = u32>) -> Choice {
        let mut holds = BTreeMap::new();
        replaced.for_each(|unit| *holds.entry(unit).or_insert(0) += 1);
        holds.retain(|&unit, count| *count == self.holders(unit));
        let unused = self.holders.len() as u32..self.capacity as u32;
        let units = self.released.iter().copied().chain(unused).chain(holds.into_keys());
        Choice { units: units.take(needed).collect(), free: needed.min(self.free()) }
    }
}

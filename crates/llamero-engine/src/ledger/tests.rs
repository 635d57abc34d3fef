//! The ledger against a naive model, in which each sequence is a plain list.

use std::collections::HashSet;

use fastrand::Rng;
use llamero_models::{AttentionShape, StateShape};
use llamero_tensor::PAGE_TOKENS;

use super::*;
use crate::Options;

/// Every token is a new number. It stands for its own keys, and for the recurrent state that it ends.
struct World {
    ledger: Ledger,
    window: Option<usize>,
    cells: ByKind<Vec<u32>>,
    naive: BTreeMap<SequenceId, Vec<u32>>,
    last_token: u32,
    refusals: usize,
    short_rewinds: usize,
}

fn cell(page: u32, position: usize) -> usize {
    page as usize * PAGE_TOKENS + position % PAGE_TOKENS
}

impl World {
    fn new(rng: &mut Rng) -> Self {
        let (max_sequences, max_batch, checkpoints) = (rng.usize(1..6), rng.usize(1..100), rng.usize(..4));
        let options = Options {
            max_sequences,
            max_batch,
            checkpoints,
            ..Options::new(rng.usize(1..6000) >> rng.u8(..5) | 1)
        };
        let window = (rng.u8(..4) > 0).then(|| rng.usize(1..100));
        let layer =
            StateShape::Attention(AttentionShape { kv_heads: 1, key_width: 1, value_width: 1, window });
        let widest = Window::widest([layer].iter());
        let limits = Limits { options, longest: options.context, window: widest, is_recurrent: rng.bool() };
        // A unit beyond its pool is out of bounds here.
        let cells = ByKind::new(|kind| vec![0; limits.capacity(kind) * kind.rows()]);
        Self {
            ledger: Ledger::new(limits),
            window,
            cells,
            naive: BTreeMap::new(),
            last_token: 0,
            refusals: 0,
            short_rewinds: 0,
        }
    }

    /// Checks that the token after `tokens` would find all that it reads in windowed and recurrent layers.
    fn check_recent(&self, holdings: &Holdings, slot: Option<u32>, tokens: &[u32]) {
        let first = tokens.len().saturating_sub(self.window.map_or(0, |window| window - 1));
        for (position, &token) in tokens.iter().enumerate().skip(first) {
            let page = holdings.recent[&(position / PAGE_TOKENS)];
            assert_eq!(self.cells[Kind::Window][cell(page, position)], token);
        }
        if self.ledger.limits.is_recurrent {
            assert_eq!(slot.map(|slot| self.cells[Kind::Slot][slot as usize]), tokens.last().copied());
        }
    }

    fn write(&mut self, holdings: &Holdings, position: usize) -> u32 {
        self.last_token += 1;
        self.cells[Kind::Full][cell(holdings.pages[position / PAGE_TOKENS], position)] = self.last_token;
        if self.window.is_some() {
            self.cells[Kind::Window][cell(holdings.recent[&(position / PAGE_TOKENS)], position)] =
                self.last_token;
        }
        self.last_token
    }

    /// A refusal is wrong if sequences of these lengths would fit even with nothing shared.
    fn refused(&mut self, error: Error, len: impl Fn(SequenceId, usize) -> usize) {
        let lengths: Vec<_> = self.naive.iter().map(|(&id, tokens)| len(id, tokens.len())).collect();
        let options = self.ledger.limits.options;
        match error {
            Error::ContextFull { .. } => assert!(lengths.iter().any(|&len| len > options.context)),
            Error::CacheFull { .. } => {
                assert!(lengths.iter().map(|len| len.div_ceil(PAGE_TOKENS)).sum::<usize>() > options.pages());
                self.refusals += 1;
            }
            other => panic!("{other}"),
        }
    }

    fn grow(&mut self, rng: &mut Rng) {
        let chosen: Vec<_> = self.naive.keys().copied().filter(|_| rng.u8(..4) > 0).collect();
        let growths: Vec<_> = chosen.into_iter().map(|id| (id, rng.usize(..800) >> rng.u8(..9))).collect();
        let added = |id| growths.iter().find(|growth| growth.0 == id).map_or(0, |growth| growth.1);
        let mut reserved = match self.ledger.reserve(&growths) {
            Ok(reserved) => reserved,
            Err(error) => return self.refused(error, |id, len| len + added(id)),
        };
        for &(kind, from, to) in reserved.iter().flat_map(|growth| &growth.copies) {
            self.cells[kind].copy_within(cell(from, 0)..cell(from + 1, 0), cell(to, 0));
        }
        let mut grown = Vec::from_iter(growths.iter().map(|(id, _)| self.naive[id].clone()));
        let mut left = Vec::from_iter(growths.iter().map(|growth| growth.1));
        while left.iter().any(|&left| left > 0) {
            let (mut room, mut running) = (self.ledger.limits.options.max_batch, Vec::new());
            for ((growth, tokens), left) in reserved.iter_mut().zip(&mut grown).zip(&mut left) {
                let count = room.min(*left);
                (room, *left) = (room - count, *left - count);
                if count > 0 {
                    self.ledger.begin_pass(growth, count);
                    running.push((growth, tokens));
                }
            }
            for (growth, tokens) in running {
                self.check_recent(&growth.holdings, growth.source, tokens);
                tokens
                    .extend(growth.positions.clone().map(|position| self.write(&growth.holdings, position)));
                growth
                    .target
                    .into_iter()
                    .for_each(|slot| self.cells[Kind::Slot][slot as usize] = self.last_token);
                self.ledger.end_pass(growth);
            }
        }
        let fails = rng.u8(..4) == 0;
        for ((growth, tokens), &(id, added)) in reserved.into_iter().zip(grown).zip(&growths) {
            if fails {
                self.ledger.cancel(growth);
            } else {
                self.ledger.commit(growth, &tokens[tokens.len() - added..]);
                self.naive.insert(id, tokens);
            }
        }
    }

    fn replace(&mut self, id: SequenceId, len: usize) {
        let limits = self.ledger.limits;
        let numbers = limits.window.map_or(0..0, |window| window.pages(len));
        let needed = ByKind::new(|kind| match kind {
            Kind::Full => len.div_ceil(PAGE_TOKENS),
            Kind::Window => numbers.len(),
            Kind::Slot => usize::from(limits.is_recurrent && len > 0),
        });
        let choices = match self.ledger.choose(needed, &[id]) {
            Ok(choices) => choices,
            Err(error) => return self.refused(error, |other, old| if other == id { len } else { old }),
        };
        for kind in Kind::ALL {
            let (held, Choice { units, free }) = (self.held(kind), &choices[kind]);
            assert!(units.iter().enumerate().all(|(index, unit)| held.contains(unit) == (index >= *free)));
        }
        let holdings = Holdings {
            pages: choices[Kind::Full].units.clone(),
            recent: numbers.zip(choices[Kind::Window].units.clone()).collect(),
            slots: choices[Kind::Slot].units.iter().map(|&slot| (len, slot)).collect(),
            ..Holdings::default()
        };
        let tokens = Vec::from_iter((self.last_token + 1..).take(len));
        self.last_token += len as u32;
        for (position, &token) in tokens.iter().enumerate() {
            self.cells[Kind::Full][cell(holdings.pages[position / PAGE_TOKENS], position)] = token;
            if let Some(&page) = holdings.recent.get(&(position / PAGE_TOKENS)) {
                self.cells[Kind::Window][cell(page, position)] = token;
            }
        }
        holdings.slots.values().for_each(|&slot| self.cells[Kind::Slot][slot as usize] = self.last_token);
        self.naive.insert(id, tokens.clone());
        self.ledger.replace(&[id], [(id, Sequence { tokens, holdings })].into_iter());
    }

    fn rewind(&mut self, id: SequenceId, len: usize) {
        let (limits, tokens) = (self.ledger.limits, self.naive.get_mut(&id).unwrap());
        let checkpoint = self.ledger.get(id).unwrap().holdings.checkpoints.range(..=len).last().copied();
        let (reached, asked) = (self.ledger.rewind(id, len).unwrap(), len.min(tokens.len()));
        let is_exact = asked == tokens.len() || (self.window.is_none() && !limits.is_recurrent);
        assert!((if is_exact { asked } else { checkpoint.unwrap_or(0) }..=asked).contains(&reached));
        self.short_rewinds += usize::from((1..asked).contains(&reached));
        tokens.truncate(reached);
    }

    fn act(&mut self, rng: &mut Rng) {
        let Some(id) = rng.choice(self.naive.keys().copied()) else {
            self.naive.insert(self.ledger.add(Sequence::default()).unwrap(), Vec::new());
            return;
        };
        let (options, len) = (self.ledger.limits.options, self.naive[&id].len());
        match rng.u8(..14) {
            0 | 1 => match self.ledger.add(self.ledger.get(id).unwrap().clone()) {
                Ok(fork) => drop(self.naive.insert(fork, self.naive[&id].clone())),
                Err(_) => assert_eq!(self.naive.len(), options.max_sequences),
            },
            2 | 3 => self.rewind(id, (len + 2).saturating_sub(rng.usize(..800) >> rng.u8(..8))),
            4 => {
                self.ledger.remove(id).unwrap();
                self.naive.remove(&id);
                assert!(matches!(self.ledger.remove(id), Err(Error::UnknownSequence)));
            }
            5 => self.replace(id, rng.usize(..=options.context) >> rng.u8(..3)),
            6..9 => {
                self.ledger.checkpoint(id).unwrap();
                let is_needed = options.checkpoints > 0
                    && len > 0
                    && (self.window.is_some() || self.ledger.limits.is_recurrent);
                assert_eq!(self.ledger.get(id).unwrap().holdings.checkpoints.contains(&len), is_needed);
            }
            _ => self.grow(rng),
        }
    }

    fn held(&self, kind: Kind) -> HashSet<u32> {
        let units = self.ledger.sequences.values().flat_map(|sequence| sequence.holdings.units());
        units.filter(|unit| unit.0 == kind).map(|unit| unit.1).collect()
    }

    fn check(&self) {
        assert!(self.ledger.ids().eq(self.naive.keys().copied()));
        for (&id, expected) in &self.naive {
            let Sequence { tokens, holdings } = self.ledger.get(id).unwrap();
            let state = (0..tokens.len())
                .map(|at| &self.cells[Kind::Full][cell(holdings.pages[at / PAGE_TOKENS], at)]);
            assert!(tokens == expected && state.eq(expected));
            assert_eq!(holdings.pages.len(), tokens.len().div_ceil(PAGE_TOKENS));
            for &stop in holdings.checkpoints.iter().chain([&tokens.len()]) {
                self.check_recent(holdings, holdings.slots.get(&stop).copied(), &tokens[..stop]);
            }
        }
        for kind in Kind::ALL {
            assert_eq!(
                self.ledger.pools[kind].free(),
                self.ledger.limits.capacity(kind) - self.held(kind).len()
            );
        }
    }
}

#[test]
fn agrees_with_plain_lists() {
    let (mut refusals, mut short_rewinds) = (0, 0);
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(&mut rng);
        for _ in 0..300 {
            world.act(&mut rng);
            world.check();
        }
        (refusals, short_rewinds) = (refusals + world.refusals, short_rewinds + world.short_rewinds);
    }
    assert!(
        refusals > 100 && short_rewinds > 100,
        "only {refusals} refusals and {short_rewinds} short rewinds"
    );
}

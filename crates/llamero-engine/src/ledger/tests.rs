//! The ledger against a naive model, in which each sequence is a plain list.

use std::collections::HashSet;

use fastrand::Rng;

use super::*;

/// Every token is a new number, and it stands for its own state in `cells`.
struct World {
    ledger: Ledger,
    cells: Vec<u32>,
    naive: BTreeMap<SequenceId, Vec<u32>>,
    last_token: u32,
    refusals: usize,
}

fn cell(pages: &[u32], position: usize) -> usize {
    pages[position / PAGE_TOKENS] as usize * PAGE_TOKENS + position % PAGE_TOKENS
}

impl World {
    fn write(&mut self, pages: &[u32], positions: std::ops::Range<usize>) -> Vec<u32> {
        let write = |position| {
            self.last_token += 1;
            self.cells[cell(pages, position)] = self.last_token;
            self.last_token
        };
        positions.map(write).collect()
    }

    /// A refusal is wrong if sequences of these lengths would fit even with nothing shared.
    fn refused(&mut self, error: Error, len: impl Fn(SequenceId, usize) -> usize) {
        let lengths: Vec<_> = self.naive.iter().map(|(&id, tokens)| len(id, tokens.len())).collect();
        let options = self.ledger.options;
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
        let growths: Vec<_> = chosen.into_iter().map(|id| (id, rng.usize(..50) >> rng.u8(..5))).collect();
        let added = |id| growths.iter().find(|growth| growth.0 == id).map_or(0, |growth| growth.1);
        let reserved = match self.ledger.reserve(&growths) {
            Ok(reserved) => reserved,
            Err(error) => return self.refused(error, |id, len| len + added(id)),
        };
        for (from, to) in reserved.iter().filter_map(|growth| growth.copy) {
            let from = from as usize * PAGE_TOKENS;
            self.cells.copy_within(from..from + PAGE_TOKENS, to as usize * PAGE_TOKENS);
        }
        let fails = rng.u8(..4) == 0;
        for (growth, &(id, added)) in reserved.into_iter().zip(&growths) {
            let tokens = self.write(&growth.pages, growth.start..growth.start + added);
            if fails {
                self.ledger.cancel(growth);
            } else {
                self.ledger.commit(growth, &tokens);
                self.naive.get_mut(&id).unwrap().extend(tokens);
            }
        }
    }

    fn replace(&mut self, id: SequenceId, len: usize) {
        match self.ledger.choose_pages(len.div_ceil(PAGE_TOKENS), &[id]) {
            Ok((pages, free)) => {
                let held: HashSet<_> = self.ledger.sequences.values().flat_map(|held| &held.pages).collect();
                assert!(pages.iter().enumerate().all(|(index, page)| held.contains(page) == (index >= free)));
                let tokens = self.write(&pages, 0..len);
                self.naive.insert(id, tokens.clone());
                self.ledger.replace(&[id], [(id, Sequence { tokens, pages })].into_iter());
            }
            Err(error) => self.refused(error, |other, old| if other == id { len } else { old }),
        }
    }

    fn act(&mut self, rng: &mut Rng) {
        let Some(id) = rng.choice(self.naive.keys().copied()) else {
            self.naive.insert(self.ledger.add(Sequence::default()).unwrap(), Vec::new());
            return;
        };
        match rng.u8(..10) {
            0 | 1 => match self.ledger.add(self.ledger.get(id).unwrap().clone()) {
                Ok(fork) => drop(self.naive.insert(fork, self.naive[&id].clone())),
                Err(_) => assert_eq!(self.naive.len(), self.ledger.options.max_sequences),
            },
            2 | 3 => {
                let tokens = self.naive.get_mut(&id).unwrap();
                let len = (tokens.len() + 2).saturating_sub(rng.usize(..100) >> rng.u8(..4));
                tokens.truncate(len);
                assert_eq!(self.ledger.rewind(id, len).unwrap(), tokens.len());
            }
            4 => {
                self.ledger.remove(id).unwrap();
                self.naive.remove(&id);
                assert!(matches!(self.ledger.remove(id), Err(Error::UnknownSequence)));
            }
            5 => self.replace(id, rng.usize(..=self.ledger.options.context)),
            _ => self.grow(rng),
        }
    }

    fn check(&self) {
        assert!(self.ledger.ids().eq(self.naive.keys().copied()));
        let mut held = HashSet::<u32>::new();
        for (&id, expected) in &self.naive {
            let Sequence { tokens, pages } = self.ledger.get(id).unwrap();
            let state: Vec<_> = (0..tokens.len()).map(|position| self.cells[cell(pages, position)]).collect();
            assert_eq!(
                (tokens, &state, pages.len()),
                (expected, expected, tokens.len().div_ceil(PAGE_TOKENS))
            );
            held.extend(pages);
        }
        assert_eq!(self.ledger.free_pages(), self.ledger.options.pages() - held.len());
    }
}

#[test]
fn agrees_with_plain_lists() {
    let mut refusals = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let options = Options { max_sequences: rng.usize(1..6), ..Options::new(rng.usize(1..300)) };
        let (ledger, cells) = (Ledger::new(options), vec![0; options.pages() * PAGE_TOKENS]);
        let mut world = World { ledger, cells, naive: BTreeMap::new(), last_token: 0, refusals: 0 };
        for _ in 0..300 {
            world.act(&mut rng);
            world.check();
        }
        refusals += world.refusals;
    }
    assert!(refusals > 100, "the cache was full only {refusals} times");
}

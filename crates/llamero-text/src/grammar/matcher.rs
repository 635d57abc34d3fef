//! One reply's progress through a constraint.

use std::fmt;

use super::lark;
use crate::{Error, Result};

/// Says which tokens a constraint allows next. A clone shares nothing with its source.
pub struct Matcher {
    /// The alternatives that the tokens so far satisfy.
    branches: Vec<llguidance::Matcher>,
    ends: Vec<u32>,
    /// The ids below this have both a spelling and a logit.
    usable: u32,
    mask: Vec<u32>,
    is_mask_current: bool,
    has_ended: bool,
}

impl Matcher {
    pub(super) fn new(
        branches: Vec<llguidance::Matcher>,
        ends: &[u32],
        tokens: usize,
        logits: usize,
    ) -> Self {
        let usable = tokens.min(logits) as u32;
        Self {
            branches,
            ends: ends.iter().copied().filter(|&id| id < usable).collect(),
            usable,
            mask: vec![0; logits.div_ceil(32)],
            is_mask_current: false,
            has_ended: false,
        }
    }

    pub(super) fn into_branches(self) -> Vec<llguidance::Matcher> {
        self.branches
    }

    /// The tokens that may come next: `id` is bit `id % 32` of word `id / 32`, for every logit. The
    /// end-of-generation tokens are among them when the text is complete.
    pub fn mask(&mut self) -> Result<&[u32]> {
        if !self.is_mask_current {
            self.compute_mask()?;
            self.is_mask_current = true;
        }
        Ok(&self.mask)
    }

    /// Whether [`Self::mask`] holds `token`. This follows one token's bytes instead of every token's.
    pub fn allows(&mut self, token: u32) -> Result<bool> {
        if self.is_mask_current || self.has_ended || self.ends.contains(&token) {
            let (word, bit) = place(token);
            return Ok(self.mask()?.get(word).is_some_and(|word| word & bit != 0));
        }
        Ok(self.verdicts(token)?.contains(&true))
    }

    /// Moves past `token`. One that is not allowed is an error that changes nothing.
    pub fn accept(&mut self, token: u32) -> Result<()> {
        let refusal = || Error::Constraint(format!("it does not allow token {token} here"));
        if self.has_ended || self.ends.contains(&token) {
            if !self.allows(token)? {
                return Err(refusal());
            }
            self.has_ended = true;
            self.is_mask_current = false;
            self.branches.clear();
            return Ok(());
        }
        let verdicts = self.verdicts(token)?;
        if !verdicts.contains(&true) {
            return Err(refusal());
        }
        let mut verdicts = verdicts.into_iter();
        self.branches.retain(|_| verdicts.next() == Some(true));
        self.is_mask_current = false;
        self.branches.iter_mut().try_for_each(|branch| branch.consume_token(token).map_err(lark::error))
    }

    /// Whether each branch allows `token`.
    fn verdicts(&mut self, token: u32) -> Result<Vec<bool>> {
        if token >= self.usable {
            return Ok(Vec::new());
        }
        let counts = self.branches.iter_mut().map(|branch| branch.validate_tokens(&[token]));
        counts.map(|count| Ok(count.map_err(lark::error)? == 1)).collect()
    }

    fn compute_mask(&mut self) -> Result<()> {
        self.mask.fill(0);
        let mut may_end = self.has_ended;
        for branch in &mut self.branches {
            let allowed = branch.compute_mask_or_eos().map_err(lark::error)?;
            self.mask.iter_mut().zip(allowed.as_slice()).for_each(|(all, one)| *all |= one);
            may_end |= branch.is_accepting().map_err(lark::error)?;
        }
        self.set(self.usable, false);
        // "Any token" must not end the text early, but an end that the grammar demands by name counts.
        let named = self.mask.clone();
        for index in 0..self.ends.len() {
            self.set(self.ends[index], may_end);
        }
        if self.is_mask_empty() {
            self.mask = named;
        }
        if self.is_mask_empty() {
            return Err(Error::Constraint("no token of the vocabulary can continue it".into()));
        }
        Ok(())
    }

    fn is_mask_empty(&self) -> bool {
        self.mask.iter().all(|&word| word == 0)
    }

    fn set(&mut self, token: u32, is_allowed: bool) {
        let (word, bit) = place(token);
        if let Some(word) = self.mask.get_mut(word) {
            *word = if is_allowed { *word | bit } else { *word & !bit };
        }
    }
}

fn place(token: u32) -> (usize, u32) {
    (token as usize / 32, 1 << (token % 32))
}

impl Clone for Matcher {
    fn clone(&self) -> Self {
        Self {
            // A plain clone would share the lexer, and its lock.
            branches: self.branches.iter().map(llguidance::Matcher::deep_clone).collect(),
            ends: self.ends.clone(),
            mask: self.mask.clone(),
            ..*self
        }
    }
}

impl fmt::Debug for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matcher").field("branches", &self.branches.len()).finish_non_exhaustive()
    }
}

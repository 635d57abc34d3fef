//! Cutting an output between threads by the expert that each of its rows chose.

use std::ops::Range;

use llamero_tensor::Result;

use super::fill::misaligned;
use super::{Frame, Target};
use crate::ops::checked_index;
use crate::pool::Pool;
use crate::scratch::Scratch;

/// The rows of an output, sorted by expert. Each row is in one route. The memory is reused from sort to sort.
#[derive(Default)]
pub(crate) struct Routes {
    rows: Vec<usize>,
    /// An expert, and its stretch of `rows`.
    routes: Vec<(usize, Range<usize>)>,
    /// For each expert, where its next row goes.
    cursors: Vec<usize>,
}

impl Routes {
    /// Sorts the rows by their `choices`. An expert with more than `limit` rows gets several routes.
    pub fn sort(&mut self, choices: &[i32], experts: usize, limit: usize) -> Result<()> {
        let Self { rows, routes, cursors } = self;
        routes.clear();
        routes.reserve(choices.len());
        cursors.clear();
        cursors.resize(experts, 0);
        for &choice in choices {
            cursors[checked_index(choice, experts, "expert")?] += 1;
        }
        let mut end = 0;
        for (expert, cursor) in cursors.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
            (*cursor, end) = (end, end + *cursor);
            routes.extend((*cursor..end).step_by(limit).map(|first| (expert, first..end.min(first + limit))));
        }
        rows.resize(choices.len(), 0);
        for (row, &choice) in choices.iter().enumerate() {
            let cursor = &mut cursors[choice as usize];
            rows[*cursor] = row;
            *cursor += 1;
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.routes.len()
    }

    /// How many experts were chosen.
    pub fn experts(&self) -> usize {
        self.routes.chunk_by(|a, b| a.0 == b.0).count()
    }
}

impl Frame<'_> {
    /// Has `fill` compute each patch of an `f32` output: `width` neighbouring values of the rows of one route.
    pub fn fill_routes(
        &mut self,
        pool: &mut Pool,
        output: usize,
        routes: &Routes,
        width: usize,
        fill: impl Fn(&Self, &mut Patch<'_>, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let target = self.output(output);
        assert!(routes.rows.len() == target.layout.rows(), "the routes are another output's");
        let across = target.layout.shape[0].div_ceil(width);
        pool.run(routes.count() * across, |task, scratch| {
            let ((expert, rows), first) = (routes.routes[task / across].clone(), task % across * width);
            let columns = first..target.layout.shape[0].min(first + width);
            fill(self, &mut Patch { expert, rows: &routes.rows[rows], columns, target }, scratch)
        })
    }
}

/// Some columns of the rows of one route, which one task has to itself.
pub(crate) struct Patch<'a> {
    pub expert: usize,
    rows: &'a [usize],
    columns: Range<usize>,
    target: Target<'a>,
}

impl<'a> Patch<'a> {
    pub fn rows(&self) -> &'a [usize] {
        self.rows
    }

    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// Some of the patch's `columns` in its row number `row`.
    pub fn values(&mut self, row: usize, columns: Range<usize>) -> Result<&mut [f32]> {
        assert!(
            self.columns.start <= columns.start && columns.end <= self.columns.end,
            "a write leaves its patch"
        );
        let index = self.target.layout.row_index(self.rows[row]);
        // SAFETY: patches are disjoint, and this one is lent to one task, which holds one row of it at a time.
        unsafe { self.target.floats(index, columns) }.ok_or_else(misaligned)
    }
}

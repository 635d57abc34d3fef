//! Cases for attention over paged state.

use std::ops::Range;

use super::{Fixture, Suite};
use crate::{DType, ErrorKind, PAGE_TOKENS, PageTable, Result, Scoring, Tensor};

/// The positions that each sequence of a batch is at.
type Batch<'a> = &'a [Range<i32>];

/// The type of the state, the width of a head, the query heads and the key-value heads.
type Heads = (DType, usize, usize, usize);

pub(super) fn run(suite: &mut Suite) {
    let batches: [Batch<'_>; 4] =
        [&[0..1, 31..33], &[700..701, 255..256], &[0..70, 3..4], &[240..290, 5..6, 511..514]];
    for heads in [
        (DType::F16, 64, 6, 2),
        (DType::F16, 20, 2, 2),
        (DType::F32, 48, 7, 1),
        (DType::Q8_0, 32, 4, 1),
        (DType::Q4_0, 64, 2, 1),
    ] {
        for batch in batches {
            check(suite, heads, batch, None, false);
        }
    }
    for heads in [(DType::F16, 256, 4, 2), (DType::F16, 512, 8, 1), (DType::Q8_0, 512, 2, 1)] {
        check(suite, heads, &[260..261, 0..1], None, false);
        check(suite, heads, &[250..268, 2..3], Some(20), true);
    }
    windows(suite);
    sinks(suite);
    refusals(suite);
}

/// Windows that start and end on both sides of the edges of pages, and of spans of 256.
fn windows(suite: &mut Suite) {
    let singles: Batch<'_> = &[30..31, 31..32, 32..33, 255..256, 256..257, 287..288, 511..512, 5000..5001];
    for window in [1, 2, 31, 32, 33, 255, 256, 257, 600] {
        for batch in [singles, &[0..40, 3..4], &[480..550, 5..6]] {
            check(suite, (DType::F16, 32, 2, 1), batch, Some(window), false);
        }
    }
    check(suite, (DType::F16, 64, 6, 2), &[1000..1001, 70..71], Some(300), false);
    check(suite, (DType::Q8_0, 32, 4, 1), &[230..400, 70..71], Some(128), false);
    check(suite, (DType::F32, 20, 2, 2), &[260..263, 0..1], Some(usize::MAX), false);
    suite.check("attention through a window, at positions of one sequence that lie far apart", |f| {
        let (state, queries) = (f.random(&[32, 2 * PAGE_TOKENS])?, f.random(&[32, 1, 3])?);
        let table = table(f, &[5, 100, 7], &[0; 3], &[1, -1, -1, 0])?;
        queries.paged_attention(&state, &state, &table, Scoring { window: Some(4), ..0.2.into() })
    });
}

fn sinks(suite: &mut Suite) {
    for window in [None, Some(128)] {
        for batch in [&[0..1, 700..701], &[0..40, 270..290]] {
            check(suite, (DType::F16, 64, 4, 2), batch, window, true);
        }
    }
    suite.check("attention with sinks that take all or nothing", |f| {
        let (table, cells) = shuffled_pages(f, &[300..301, 0..2], None)?;
        let state = f.random_as(DType::F16, &[32, cells])?;
        let sinks = f.values(&[200.0, -200.0, f32::NEG_INFINITY, 0.0], &[4])?;
        let scoring = Scoring { sinks: Some(sinks), ..0.2.into() };
        f.random(&[32, 4, 3])?.paged_attention(&state, &state, &table, scoring)
    });
}

fn refusals(suite: &mut Suite) {
    for (position, start, page) in [(-1, 0, 0), (32, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, -1)] {
        let name = format!("attention at position {position}, list start {start}, page {page}");
        suite.check_refused(name, ErrorKind::OutOfRange, |f| {
            let (table, state) = (table(f, &[position], &[start], &[page])?, f.random(&[8, PAGE_TOKENS])?);
            f.random(&[8])?.paged_attention(&state, &state, &table, 1.0)
        });
    }
    suite.check_refused("attention through a window that reaches page -1", ErrorKind::OutOfRange, |f| {
        let (table, state) = (table(f, &[40], &[0], &[-1, 0])?, f.random(&[8, PAGE_TOKENS])?);
        f.random(&[8])?.paged_attention(&state, &state, &table, Scoring { window: Some(10), ..1.0.into() })
    });
}

fn check(suite: &mut Suite, heads: Heads, batch: Batch<'_>, window: Option<usize>, sinks: bool) {
    let (dtype, width, heads, kv_heads) = heads;
    let mut name = format!("attention {dtype} {width}x{heads}/{kv_heads} at {batch:?}");
    name.extend(window.map(|window| format!(", window {window}")));
    name.extend(sinks.then_some(", sinks"));
    suite.check(name, |f| {
        let (table, cells) = shuffled_pages(f, batch, window)?;
        let mut state = || f.random_as(dtype, &[width, cells, kv_heads]);
        let (keys, values) = (state()?, state()?);
        let sinks = sinks.then(|| f.between(0.0..6.0, &[heads])).transpose()?;
        let scoring = Scoring { scale: if width > 64 { 0.08 } else { 0.2 }, window, sinks };
        f.random(&[width, heads, table.positions.elements()])?
            .paged_attention(&keys, &values, &table, scoring)
    });
}

/// A table for sequences at these positions, and the cells that their pages take. It has -1 for each page that lies
/// before all of a sequence's windows.
fn shuffled_pages(f: &mut Fixture, batch: Batch<'_>, window: Option<usize>) -> Result<(PageTable, usize)> {
    let (mut positions, mut starts, mut held) = (Vec::new(), Vec::new(), Vec::new());
    for range in batch {
        positions.extend(range.clone());
        starts.resize(positions.len(), held.len() as i32);
        let first = window.map_or(0, |window| (range.start as usize + 1).saturating_sub(window));
        held.extend((0..(range.end as usize).div_ceil(PAGE_TOKENS)).map(|page| page >= first / PAGE_TOKENS));
    }
    let count = held.iter().filter(|&&held| held).count();
    let mut free: Vec<_> = (0..count as i32).collect();
    f.rng.shuffle(&mut free);
    let pages = Vec::from_iter(held.iter().map(|held| held.then(|| free.pop()).flatten().unwrap_or(-1)));
    Ok((table(f, &positions, &starts, &pages)?, count * PAGE_TOKENS))
}

fn table(f: &Fixture, positions: &[i32], starts: &[i32], pages: &[i32]) -> Result<PageTable> {
    let vector = |values: &[i32]| -> Result<Tensor> { f.values(values, &[values.len()]) };
    Ok(PageTable { positions: vector(positions)?, starts: vector(starts)?, pages: vector(pages)? })
}

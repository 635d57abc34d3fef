//! Changes an input as little as its syntax allows, so that the change gets past the first check.

use fastrand::Rng;
use serde_json::{Value as Json, json};

/// Where sizes and counts overflow.
const EDGES: [u64; 14] =
    [0, 1, 2, 3, 31, 33, 255, 1 << 16, 1 << 24, (1 << 31) - 1, u32::MAX as u64, 1 << 60, 1 << 63, u64::MAX];

/// Mixes inputs with edge values and with parts of the seeds.
pub struct Mutator {
    seeds: Vec<Vec<u8>>,
    /// Those of the seeds that are JSON.
    documents: Vec<Json>,
}

impl Mutator {
    /// There must be at least one seed.
    pub fn new(seeds: Vec<Vec<u8>>) -> Self {
        Self { documents: seeds.iter().filter_map(|seed| serde_json::from_slice(seed).ok()).collect(), seeds }
    }

    /// `input` with one change, which depends only on `seed`. JSON stays JSON.
    pub fn mutate(&self, input: &[u8], seed: u64) -> Vec<u8> {
        let rng = &mut Rng::with_seed(seed);
        match (serde_json::from_slice(input), rng.choice(&self.documents)) {
            (Ok(mut json), Some(donor)) => {
                mutate_json(&mut json, donor, rng);
                json.to_string().into_bytes()
            }
            _ => mutate_bytes(input, &self.seeds[rng.usize(..self.seeds.len())], rng),
        }
    }
}

/// Walks down `json`, and down `donor` by the same keys, so that what it lends often belongs there.
fn mutate_json(json: &mut Json, donor: &Json, rng: &mut Rng) {
    let (odds, part) = (rng.u8(..16), any_part(donor, rng));
    match json {
        Json::Object(map) if odds < 3 => {
            let lender = if odds == 0 { part } else { donor };
            let entry = lender.as_object().and_then(|lender| rng.choice(lender));
            map.extend(entry.map(|(key, value)| (key.clone(), value.clone())));
        }
        Json::Object(map) if odds < 15 && !map.is_empty() => {
            let key = rng.choice(map.keys()).unwrap().clone();
            match odds {
                3 => drop(map.shift_remove(&key)),
                _ => mutate_json(&mut map[&key], donor.get(&key).unwrap_or(donor), rng),
            }
        }
        Json::Array(items) if odds < 15 && !items.is_empty() => {
            let at = rng.usize(..items.len());
            let alike = donor.as_array().and_then(|items| rng.choice(items)).unwrap_or(donor);
            match odds {
                0 | 1 => drop(items.remove(at)),
                2 | 3 => items.insert(at, alike.clone()),
                _ => mutate_json(&mut items[at], alike, rng),
            }
        }
        Json::String(text) if odds < 10 => {
            let lent = part.as_str().unwrap_or(text);
            *text = String::from_utf8_lossy(&mutate_bytes(text.as_bytes(), lent.as_bytes(), rng)).into();
        }
        Json::Number(_) if odds < 10 => *json = edge(rng).into(),
        Json::Bool(flag) if odds < 10 => *flag = !*flag,
        _ if rng.bool() => *json = part.clone(),
        _ => {
            let odd = json!([null, true, -1, 0.5, 1e-40, 1e39, -1e300, "", "é\u{0}", [], {}, [json]]);
            *json = odd[rng.usize(..odd.as_array().unwrap().len())].clone();
        }
    }
}

fn mutate_bytes(input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut span = |bytes: &[u8]| {
        let start = rng.usize(..=bytes.len());
        start..bytes.len().min(start + rng.usize(..24))
    };
    let (own, lent) = (span(input), &donor[span(donor)]);
    let (replaced, replacement) = match rng.u8(..7) {
        0 => (own.len(), Vec::new()),
        1 => (own.len(), lent.to_vec()),
        2 => (0, lent.to_vec()),
        3 => (0, input[own.clone()].repeat(rng.usize(1..20))),
        4 => (0, edge(rng).to_string().into_bytes()),
        5 => (1, vec![rng.u8(..)]),
        _ => {
            let width = 1 << rng.u8(..4);
            (width, edge(rng).to_le_bytes()[..width].to_vec())
        }
    };
    [&input[..own.start], &replacement, input.get(own.start + replaced..).unwrap_or_default()].concat()
}

fn any_part<'a>(json: &'a Json, rng: &mut Rng) -> &'a Json {
    let child = match json {
        _ if rng.u8(..3) == 0 => None,
        Json::Object(map) => rng.choice(map.values()),
        Json::Array(items) => rng.choice(items),
        _ => None,
    };
    child.map_or(json, |child| any_part(child, rng))
}

fn edge(rng: &mut Rng) -> u64 {
    EDGES[rng.usize(..EDGES.len())]
}

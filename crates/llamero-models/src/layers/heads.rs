//! The sizes of attention layers.

use crate::loader::Loader;
use crate::{AttentionShape, Error};

/// The heads of one attention layer.
#[derive(Clone, Copy)]
pub(crate) struct Heads {
    pub queries: usize,
    pub state: AttentionShape,
}

impl Heads {
    pub fn of(loader: &Loader<'_>, block: usize, window: Option<usize>) -> Result<Self, Error> {
        let queries = loader.count_in("attention.head_count", block)?;
        let kv_heads = loader.optional_count_in("attention.head_count_kv", block)?.unwrap_or(queries);
        if !queries.is_multiple_of(kv_heads) {
            return Err(Error::Settings(format!("{queries} heads cannot share {kv_heads} key-value heads")));
        }
        let width = |key: &str| match loader
            .optional_setting(&format!("{key}_swa"))?
            .filter(|_| window.is_some())
        {
            Some(width) => Ok::<_, Error>(width),
            None => Ok(loader.optional_setting(key)?.unwrap_or(loader.count("embedding_length")? / queries)),
        };
        let (key_width, value_width) = (width("attention.key_length")?, width("attention.value_length")?);
        Ok(Self { queries, state: AttentionShape { kv_heads, key_width, value_width, window } })
    }
}

/// The window of each block. Unless the file says otherwise, the last of every `period` blocks has none.
pub(crate) fn sliding_windows(loader: &Loader<'_>, period: usize) -> Result<Vec<Option<usize>>, Error> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    let window = loader.optional_setting::<usize>("attention.sliding_window")?.filter(|&window| window > 0);
    let blocks = loader.blocks()?;
    let slides = match loader.optional_setting::<Vec<bool>>(PATTERN) {
        Ok(Some(list)) if list.len() == blocks.len() => list,
        Ok(Some(list)) => {
            return Err(Error::Settings(format!(
                "{PATTERN} lists {} of {} blocks",
                list.len(),
                blocks.len()
            )));
        }
        _ => {
            let period = loader.optional_setting(PATTERN)?.unwrap_or(period);
            blocks.map(|block| !(block + 1).is_multiple_of(period)).collect()
        }
    };
    Ok(slides.into_iter().map(|slides| window.filter(|_| slides)).collect())
}

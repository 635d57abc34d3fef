//! The header of one GGUF file.
//!
//! | Field | Encoding |
//! |---|---|
//! | Magic and version | `GGUF`, `u32` |
//! | Counts | `u64` tensors, `u64` metadata pairs |
//! | Each pair | string, value |
//! | Each tensor | string, `u32` rank, a `u64` per extent, `u32` type, `u64` offset into the data |
//!
//! The data starts at the next multiple of the alignment, and so does each tensor.

use std::collections::HashSet;

use llamero_quant::DType;

use crate::wire::{Decoder, Wire, encode_str};
use crate::{FileProblem, FileRange, Metadata, TensorInfo, Value, diagnose_download, printable};

const MAGIC: [u8; 4] = *b"GGUF";
const OLD_MAGICS: [[u8; 4]; 4] = [*b"lmgg", *b"fmgg", *b"tjgg", *b"algg"];
const VERSION: u32 = 3;
const DEFAULT_ALIGNMENT: u32 = 32;
const MAX_RANK: usize = 4;
/// Of tensors, and of pairs. Real models have some thousands, and each takes ten times its bytes in memory.
const MAX_ENTRIES: u64 = 1 << 20;

pub(crate) struct Header {
    pub metadata: Metadata,
    /// Each tensor with its offset from the start of the file.
    pub tensors: Vec<(TensorInfo, u64)>,
}

impl Header {
    pub fn read(file: &FileRange) -> Result<Self, FileProblem> {
        let mut input = Decoder::new(file);
        match input.bytes()? {
            MAGIC => {}
            magic if OLD_MAGICS.contains(&magic) => return Err(FileProblem::OldGgml),
            _ => return Err(diagnose_download(file).unwrap_or(FileProblem::NotGguf)),
        }
        match input.read::<u32>()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => return Err(FileProblem::BigEndian),
            version => return Err(FileProblem::Version(version)),
        }
        let tensor_count = read_count(&mut input, "tensors")?;
        let pair_count = read_count(&mut input, "metadata keys")?;

        let mut metadata = Metadata::new();
        for _ in 0..pair_count {
            let key: String = input.read()?;
            if metadata.get(&key).is_some() {
                return Err(FileProblem::Damaged(format!("the key {} appears twice", printable(&key))));
            }
            metadata.insert(key, input.read::<Value>()?);
        }
        let alignment = alignment(&metadata).map_err(FileProblem::Damaged)?;

        let mut tensors =
            (0..tensor_count).map(|_| read_tensor(&mut input)).collect::<Result<Vec<_>, _>>()?;
        check_tensors(tensors.iter().map(|(info, _)| info)).map_err(FileProblem::Damaged)?;
        check_offsets(&tensors, alignment).map_err(FileProblem::Damaged)?;
        let data_start = input.position().next_multiple_of(alignment);
        for (_, offset) in &mut tensors {
            *offset = offset.saturating_add(data_start);
        }
        Ok(Self { metadata, tensors })
    }

    /// The header, without its padding, of a file that holds `tensors` in this order.
    pub fn encode(metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Vec<u8>, String> {
        let alignment = alignment(metadata)?;
        check_tensors(tensors)?;
        let mut output = MAGIC.to_vec();
        VERSION.encode(&mut output);
        (tensors.len() as u64).encode(&mut output);
        (metadata.iter().len() as u64).encode(&mut output);
        for (key, value) in metadata.iter() {
            encode_str(key, &mut output);
            value.encode(&mut output);
        }
        let mut offset = 0_u64;
        for info in tensors {
            info.name.encode(&mut output);
            (info.shape.len() as u32).encode(&mut output);
            for &extent in &info.shape {
                (extent as u64).encode(&mut output);
            }
            info.dtype.ggml_id().encode(&mut output);
            offset.encode(&mut output);
            offset = offset
                .checked_add(info.byte_len() as u64)
                .and_then(|end| end.checked_next_multiple_of(alignment))
                .ok_or("the tensors are too large")?;
        }
        Ok(output)
    }
}

pub(crate) fn alignment(metadata: &Metadata) -> Result<u64, String> {
    let stated = metadata.optional::<u32>("general.alignment").map_err(|error| error.to_string())?;
    let alignment = stated.unwrap_or(DEFAULT_ALIGNMENT);
    if !alignment.is_power_of_two() {
        return Err(format!("general.alignment is {alignment}, not a power of two"));
    }
    Ok(alignment.into())
}

fn read_count(input: &mut Decoder, what: &str) -> Result<u64, FileProblem> {
    match input.read()? {
        count @ ..=MAX_ENTRIES => Ok(count),
        count => {
            Err(FileProblem::Damaged(format!("it claims {count} {what}, and the limit is {MAX_ENTRIES}")))
        }
    }
}

fn read_tensor(input: &mut Decoder) -> Result<(TensorInfo, u64), FileProblem> {
    let name: String = input.read()?;
    let rank = input.read::<u32>()? as usize;
    check_rank(&name, rank).map_err(FileProblem::Damaged)?;
    let mut shape = vec![0; rank];
    for extent in &mut shape {
        *extent = input.read::<u64>()?.try_into().unwrap_or(usize::MAX);
    }
    let id = input.read()?;
    let Some(dtype) = DType::from_ggml_id(id) else {
        let dtype = DType::ggml_name(id).map_or_else(|| format!("number {id}"), str::to_uppercase);
        return Err(FileProblem::UnsupportedType { tensor: name, dtype });
    };
    Ok((TensorInfo { name, dtype, shape }, input.read()?))
}

fn check_rank(name: &str, rank: usize) -> Result<(), String> {
    if rank > MAX_RANK {
        return Err(format!("tensor {} has {rank} dimensions, more than {MAX_RANK}", printable(name)));
    }
    Ok(())
}

/// Checks that each tensor has a name of its own and a size.
pub(crate) fn check_tensors<'a>(tensors: impl IntoIterator<Item = &'a TensorInfo>) -> Result<(), String> {
    let mut names = HashSet::new();
    for info @ TensorInfo { name, dtype, shape } in tensors {
        check_rank(name, shape.len())?;
        if !names.insert(name) {
            return Err(format!("tensor {} appears twice", printable(name)));
        }
        if info.checked_byte_len().is_none() {
            return Err(format!("tensor {} cannot have the shape {shape:?} as {dtype}", printable(name)));
        }
    }
    Ok(())
}

/// Overlaps are refused so that a model never takes more memory than its file is long.
fn check_offsets(tensors: &[(TensorInfo, u64)], alignment: u64) -> Result<(), String> {
    let mut extents: Vec<_> = tensors.iter().map(|(info, at)| (*at, info.byte_len(), &info.name)).collect();
    extents.sort_unstable();
    let mut end = 0;
    for (offset, len, name) in extents {
        if !offset.is_multiple_of(alignment) {
            return Err(format!("tensor {} is not aligned to {alignment} bytes", printable(name)));
        }
        if offset < end {
            return Err(format!("tensor {} overlaps another", printable(name)));
        }
        end = offset.saturating_add(len as u64);
    }
    Ok(())
}

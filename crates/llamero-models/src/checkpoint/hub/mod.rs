//! Presents a Hugging Face folder as llama.cpp's converter would write it.

mod config;
mod family;
mod llama;
mod rope;
mod weights;

use std::path::Path;

use llamero_gguf::{Metadata, TensorInfo, printable};
use llamero_quant::DType;

use super::quantize::note_file_type;
use super::stored::{Source, StoredTensor};
use super::{ARCHITECTURE, Checkpoint, EMBEDDING, Error, HEAD};
use config::Config;
use family::Family;
pub(super) use weights::is_safetensors;

/// Far above any real vocabulary. The tokenizer pads its list of tokens to the stated size.
const MAX_VOCABULARY: usize = 1 << 24;

/// Opens a folder, or a safetensors file together with the folder that it is in.
pub(super) fn open(path: &Path, mmap: bool) -> Result<Checkpoint, Error> {
    let (folder, files) = weights::locate(path)?;
    let config = Config::read_if_present(&folder.join("config.json"))?.ok_or_else(|| {
        Error::invalid(path, "safetensors weights need the model's config.json beside them")
    })?;
    refuse_quantized(&config)?;
    let family = Family::of(&config)?;

    let mut metadata = Metadata::new();
    metadata.insert(ARCHITECTURE, family.architecture);
    let translation = (family.translate)(&config)?;
    for (key, value) in translation.hyperparameters.iter() {
        metadata.insert(format!("{}.{key}", family.architecture), value.clone());
    }

    let mut checkpoint = Checkpoint::new(metadata, translation.computed_tensors);
    for file in files {
        for (info, data) in weights::read_table(&file, mmap)? {
            let hub_name = printable(&info.name);
            let stored = StoredTensor::new(info, Source::File(data));
            let Some(tensor) = family.present(stored, translation.head_dim, &file)? else { continue };
            if checkpoint.tensors.insert(tensor.info.name.clone(), tensor).is_some() {
                return Err(Error::invalid(&file, format!("tensor {hub_name} is stored twice")));
            }
        }
    }
    settle_head(&mut checkpoint, &config)?;

    let (dtype, vocab_size) = embedding(&checkpoint, &config)?;
    note_file_type(&mut checkpoint.metadata, dtype);
    llamero_text::hub::add_tokenizer_metadata(folder, vocab_size, &mut checkpoint.metadata)?;
    add_stop_tokens(&mut checkpoint.metadata, folder, &config, vocab_size)?;
    Ok(checkpoint)
}

fn refuse_quantized(config: &Config) -> Result<(), Error> {
    let Some(section) = config.section("quantization_config")? else { return Ok(()) };
    let method = section.optional::<String>("quant_method")?.unwrap_or_else(|| "another tool".into());
    let advice = "use the original weights with --quant, or a GGUF file";
    Err(config.unsupported(format!("the weights are quantized with {}; {advice}", printable(&method))))
}

/// A GGUF model is tied exactly when it has no head of its own, whatever the config says.
fn settle_head(checkpoint: &mut Checkpoint, config: &Config) -> Result<(), Error> {
    let tied = config.optional("tie_word_embeddings")?;
    if tied == Some(false) && checkpoint.info(HEAD).is_none() {
        return Err(config.invalid("tie_word_embeddings is false, but the weights have no output head"));
    }
    // Of two names for one matrix, a writer keeps either.
    if tied == Some(true)
        && checkpoint.info(EMBEDDING).is_none()
        && let Some(mut tensor) = checkpoint.tensors.shift_remove(HEAD)
    {
        tensor.info.name = EMBEDDING.into();
        checkpoint.tensors.insert(EMBEDDING.into(), tensor);
    }
    Ok(())
}

/// The type of the token embedding and its number of rows, which must be the config's `vocab_size`.
fn embedding(checkpoint: &Checkpoint, config: &Config) -> Result<(DType, usize), Error> {
    let TensorInfo { dtype, shape, .. } =
        checkpoint.info(EMBEDDING).ok_or_else(|| Error::MissingTensor(EMBEDDING.into()))?;
    let vocab_size = config.count("vocab_size")?;
    if shape.get(1) != Some(&vocab_size) || vocab_size > MAX_VOCABULARY {
        return Err(
            config.invalid(format!("vocab_size is {vocab_size}, but the embedding's shape is {shape:?}"))
        );
    }
    Ok((*dtype, vocab_size))
}

/// Chat models often end a turn with a token that only the generation config names.
fn add_stop_tokens(
    metadata: &mut Metadata,
    folder: &Path,
    config: &Config,
    vocab_size: usize,
) -> Result<(), Error> {
    const SLOTS: [&str; 3] =
        ["tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];
    let generation = Config::read_if_present(&folder.join("generation_config.json"))?;
    let source = generation.as_ref().filter(|generation| generation.has("eos_token_id")).unwrap_or(config);
    for id in source.one_or_many::<i64>("eos_token_id")? {
        // Some configs give -1 for "none".
        let Some(id) = usize::try_from(id).ok().filter(|&id| id < vocab_size) else { continue };
        if SLOTS.iter().any(|slot| matches!(metadata.optional(slot), Ok(Some::<usize>(known)) if known == id))
        {
            continue;
        }
        match SLOTS.iter().find(|slot| metadata.get(slot).is_none()) {
            Some(slot) => metadata.insert(*slot, id),
            None => tracing::warn!("the model names more than three end tokens; {id} may not end a reply"),
        }
    }
    Ok(())
}

//! Presents a Hugging Face folder as llama.cpp's converter would write it.

mod config;
mod families;
mod family;
mod rearrange;
mod rope;
mod settings;
mod tensors;
mod weights;

use std::path::Path;

use llamero_gguf::{Metadata, TensorInfo, printable};
use llamero_quant::DType;

use super::quantize::note_file_type;
use super::{ARCHITECTURE, Checkpoint, EMBEDDING, Error, HEAD};
use config::Config;
use family::{Family, Names};
use tensors::Tensors;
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
    // A multimodal model keeps the language model's settings in a section.
    let config =
        config.overlaid(config.section("text_config")?.map(|text| text.without("tie_word_embeddings")));
    let config = family.defaults.iter().fold(config, |config, &(key, value)| config.with_default(key, value));

    let mut tensors = Tensors::read(family, folder, &files, mmap)?;
    let mut settings = (family.translate)(&config, &mut tensors)?;
    add_pooling(&mut settings, folder)?;
    let mut metadata = Metadata::new();
    metadata.insert(ARCHITECTURE, family.architecture);
    metadata.insert("general.type", "model");
    if let Some(name) = model_name(folder) {
        metadata.insert("general.name", name);
    }
    for (key, value) in settings.iter() {
        metadata.insert(format!("{}.{key}", family.architecture), value.clone());
    }
    let mut checkpoint = Checkpoint::new(metadata, tensors.finish()?);
    settle_head(&mut checkpoint, &config, settings.get("pooling_type").is_some())?;

    let (dtype, vocab_size) = embedding(&checkpoint, &config)?;
    note_file_type(&mut checkpoint.metadata, dtype);
    llamero_text::hub::add_tokenizer_metadata(folder, vocab_size, &mut checkpoint.metadata)?;
    // llama.cpp takes this size from the tokenizer's keys.
    if let Some(segments) = checkpoint.info("token_types.weight") {
        let count = segments.shape.get(1).copied().unwrap_or(1);
        checkpoint.metadata.insert("tokenizer.ggml.token_type_count", count);
    }
    add_generation_tokens(&mut checkpoint.metadata, folder, &config, vocab_size)?;
    Ok(checkpoint)
}

fn refuse_quantized(config: &Config) -> Result<(), Error> {
    let Some(section) = config.section("quantization_config")? else { return Ok(()) };
    let method = section.optional::<String>("quant_method")?.unwrap_or_else(|| "another tool".into());
    // These are GGUF's own blocks, in another order.
    if method == "mxfp4" {
        return Ok(());
    }
    let advice = "use the original weights with --quant, or a GGUF file";
    Err(config.unsupported(format!("the weights are quantized with {}; {advice}", printable(&method))))
}

/// Says how `sentence-transformers` pools the model's hidden states, if the folder is one of its.
fn add_pooling(settings: &mut Metadata, folder: &Path) -> Result<(), Error> {
    let Some(pooling) = Config::read_if_present(&folder.join("1_Pooling/config.json"))? else {
        return Ok(());
    };
    let named = pooling.one_or_many::<String>("pooling_mode")?;
    for (number, name, flag) in
        [(1u32, "mean", "mean_tokens"), (2, "cls", "cls_token"), (3, "lasttoken", "lasttoken")]
    {
        if named == [name] || pooling.optional(&format!("pooling_mode_{flag}"))? == Some(true) {
            settings.insert("pooling_type", number);
        }
    }
    Ok(())
}

/// A GGUF model is tied exactly when it has no head of its own, whatever the config says.
fn settle_head(checkpoint: &mut Checkpoint, config: &Config, only_embeds: bool) -> Result<(), Error> {
    let tied = config.optional("tie_word_embeddings")?;
    if tied == Some(false) && !only_embeds && checkpoint.info(HEAD).is_none() {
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

/// Chat models often end a turn with a token that only the generation config names, as it does those to suppress.
fn add_generation_tokens(
    metadata: &mut Metadata,
    folder: &Path,
    config: &Config,
    vocab_size: usize,
) -> Result<(), Error> {
    const SLOTS: [&str; 3] =
        ["tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];
    let generation = Config::read_if_present(&folder.join("generation_config.json"))?;
    generation.iter().try_for_each(|generation| add_sampling(metadata, generation))?;
    let source = generation.as_ref().filter(|generation| generation.has("eos_token_id")).unwrap_or(config);
    if let Some(suppressed) = generation.as_ref().filter(|generation| generation.has("suppress_tokens")) {
        metadata.insert("tokenizer.ggml.suppress_tokens", suppressed.one_or_many::<i32>("suppress_tokens")?);
    }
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

/// The settings that the model's makers recommend.
fn add_sampling(metadata: &mut Metadata, generation: &Config) -> Result<(), Error> {
    for (theirs, ours) in [
        ("temperature", "temp"),
        ("top_p", "top_p"),
        ("min_p", "min_p"),
        ("repetition_penalty", "penalty_repeat"),
    ] {
        if let Some(value) = generation.optional::<f32>(theirs)? {
            metadata.insert(format!("general.sampling.{ours}"), value);
        }
    }
    if let Some(count) = generation.optional::<i32>("top_k")? {
        metadata.insert("general.sampling.top_k", count);
    }
    Ok(())
}

/// The name of a model's folder. The hub's cache keeps that folder at `models--OWNER--REPO/snapshots/REVISION`.
fn model_name(folder: &Path) -> Option<String> {
    let folder = folder.join(".").canonicalize().ok()?;
    let names = Vec::from_iter(folder.iter().map(|name| name.to_string_lossy()));
    match &names[..] {
        [.., repository, snapshots, _] if snapshots == "snapshots" && repository.starts_with("models--") => {
            repository.rsplit("--").next().map(str::to_owned)
        }
        _ => names.last().map(|name| name.to_string()),
    }
}

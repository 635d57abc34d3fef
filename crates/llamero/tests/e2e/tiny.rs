//! Tiny models. Their vocabulary has a token for each byte, so the ids of a text are known without a tokenizer.

use std::path::PathBuf;

use llamero::{DType, GpuLayers, Model, ModelOptions};
use llamero_gguf::{Metadata, TensorInfo};

pub const BOS: u32 = 1;
pub const EOS: u32 = 2;
pub const VOCABULARY: usize = 259;
pub const CONTEXT: usize = 256;
/// What a scripted model says. No byte is in it twice, and `é` takes two tokens.
pub const SCRIPT: &str = "Café,\x1b[2Jok!";
/// The scripted model's logit for its next token. All others are 0.
pub const SCRIPTED_LOGIT: f32 = 32.0;
/// Writes `<role:content`, and `>` to ask for a reply.
pub const TEMPLATE: &str = "{% for m in messages %}<{{ m.role }}:{{ m.content }}{% endfor %}\
                            {% if add_generation_prompt %}>{% endif %}";

const WIDTH: usize = 64;

/// The ids of a text without spaces.
pub fn ids(text: &str) -> Vec<u32> {
    text.bytes().map(|byte| u32::from(byte) + 3).collect()
}

/// The same, after BOS.
pub fn prompt(text: &str) -> Vec<u32> {
    [vec![BOS], ids(text)].concat()
}

pub struct Tiny {
    pub folder: tempfile::TempDir,
    metadata: Metadata,
    tensors: Vec<(TensorInfo, Vec<u8>)>,
}

impl Tiny {
    /// Seeded weights, so that every earlier token bears on the logits.
    pub fn random() -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        Self::new(&[], |_, _, _| (random.f32() - 0.5) * 0.6)
    }

    /// After a byte of [`SCRIPT`] it says the next, after the last EOS, and after any other token the first.
    ///
    /// Its layers add nothing. A token's embedding is the unit vector of its place in the script, which the
    /// final norm stretches to a length of 8.
    pub fn scripted() -> Self {
        Self::following(&ids(SCRIPT), &[])
    }

    /// The same with a script of `pieces`, each a further token.
    pub fn saying(pieces: &[&str]) -> Self {
        Self::following(&Vec::from_iter((VOCABULARY as u32..).take(pieces.len())), pieces)
    }

    fn following(said: &[u32], pieces: &[&str]) -> Self {
        let script = [said, &[EOS]].concat();
        let place = |token| said.iter().position(|&id| id as usize == token);
        Self::new(pieces, |name, row, column| match name {
            "token_embd" if column == place(row).map_or(0, |place| place + 1) => 1.0,
            "output" if script.get(column) == Some(&(row as u32)) => SCRIPTED_LOGIT / 8.0,
            _ => 0.0,
        })
    }

    /// A vocabulary and no weights.
    pub fn vocabulary() -> Self {
        Self { tensors: Vec::new(), ..Self::scripted() }.saved()
    }

    /// The same model with one more metadata value.
    pub fn with(mut self, key: &str, value: impl Into<llamero_gguf::Value>) -> Self {
        self.metadata.insert(key, value);
        self.saved()
    }

    /// The same model with one more tensor.
    pub fn with_tensor(mut self, name: &str) -> Self {
        self.tensors.push((TensorInfo::new(name, llamero::DType::F32, [1]), vec![0; 4]));
        self.saved()
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("tiny modèle.gguf")
    }

    pub fn load(&self) -> Model {
        Model::open_with(self.path(), &ModelOptions::new().gpu_layers(GpuLayers::Count(0))).unwrap()
    }

    /// Writes a file beside the model, where commands run.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(name)).unwrap()
    }

    fn new(pieces: &[&str], mut weight: impl FnMut(&str, usize, usize) -> f32) -> Self {
        let mut tensors = Vec::new();
        let mut add = |name: &str, shape: &[usize]| {
            let value = |at| if shape.len() == 1 { 1.0 } else { weight(name, at / WIDTH, at % WIDTH) };
            let values = Vec::from_iter((0..shape.iter().product()).map(value));
            let info = TensorInfo::new(format!("{name}.weight"), DType::F32, shape.to_vec());
            tensors.push((info.clone(), info.encode(&values).unwrap().to_vec()));
        };
        add("token_embd", &[WIDTH, VOCABULARY + pieces.len()]);
        add("output", &[WIDTH, VOCABULARY + pieces.len()]);
        add("output_norm", &[WIDTH]);
        for layer in 0..2 {
            for name in ["attn_norm", "ffn_norm"] {
                add(&format!("blk.{layer}.{name}"), &[WIDTH]);
            }
            for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"] {
                let rows = if matches!(name, "attn_k" | "attn_v") { WIDTH / 2 } else { WIDTH };
                add(&format!("blk.{layer}.{name}"), &[WIDTH, rows]);
            }
        }
        Self { folder: tempfile::tempdir().unwrap(), metadata: metadata(pieces), tensors }.saved()
    }

    fn saved(self) -> Self {
        llamero_gguf::write(&self.path(), &self.metadata, &self.tensors).unwrap();
        self
    }
}

fn metadata(pieces: &[&str]) -> Metadata {
    let mut metadata = Metadata::new();
    metadata.insert("general.architecture", "llama");
    for (key, count) in [
        ("block_count", 2),
        ("context_length", CONTEXT),
        ("embedding_length", WIDTH),
        ("feed_forward_length", WIDTH),
        ("attention.head_count", 2),
        ("attention.head_count_kv", 1),
    ] {
        metadata.insert(format!("llama.{key}"), count);
    }
    metadata.insert("llama.attention.layer_norm_rms_epsilon", 1e-9f32);

    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let words = pieces.iter().map(|piece| piece.replace(' ', "\u{2581}"));
    let tokens =
        Vec::from_iter(["<unk>", "<s>", "</s>"].map(String::from).into_iter().chain(bytes).chain(words));
    metadata.insert("tokenizer.ggml.model", "llama");
    metadata.insert("tokenizer.ggml.tokens", tokens);
    // GGUF's numbers for unknown, control, byte and normal tokens.
    metadata.insert(
        "tokenizer.ggml.token_type",
        [vec![2i32, 3, 3], vec![6; 256], vec![1; pieces.len()]].concat(),
    );
    metadata.insert("tokenizer.ggml.add_space_prefix", false);
    metadata
}

//! Hugging Face folders: `config.json`, the files beside it and the tables of safetensors files.

use serde_json::{Value as Json, json};

use crate::fixtures::{model_folders, run_model};
use crate::{Verdict, folder};

/// An input is a folder as JSON.
pub fn check(input: &[u8]) -> Verdict {
    run_model(folder::unpack(&serde_json::from_slice(input)?).path())
}

/// Each tiny model, and one of them with each kind of RoPE and of pooling.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut folders = Vec::from_iter(model_folders().iter().map(|path| folder::pack(path)));
    let plain = folders.iter().find(|files| files["config.json"]["model_type"] == "qwen3").unwrap().clone();
    for kind in ["linear", "yarn", "llama3", "proportional"] {
        let mut files = plain.clone();
        files["config.json"]["rope_scaling"] = json!({
            "rope_type": kind, "factor": 4, "original_max_position_embeddings": 32, "partial_rotary_factor": 0.5,
            "mscale": 1, "mscale_all_dim": 0.7, "beta_fast": 16, "truncate": false, "low_freq_factor": 2,
        });
        files["1_Pooling/config.json"] = json!({"pooling_mode": "mean", "pooling_mode_lasttoken": false});
        files["generation_config.json"] = json!({"eos_token_id": [2, 5], "suppress_tokens": [4], "top_k": 3});
        folders.push(files);
    }
    folders.iter().map(Json::to_string).map(String::into_bytes).collect()
}

//! The models in `--models-dir`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Each model's path by its name: that of a GGUF file without `.gguf`, or that of a folder.
pub fn models(folder: &Path) -> BTreeMap<String, PathBuf> {
    let model = |path: PathBuf| match path.file_name()?.to_str()?.to_owned() {
        name if path.join("config.json").is_file() => Some((name, path)),
        name if path.is_dir() => {
            Some((name, entries(&path).into_iter().find(|inner| gguf_name(inner).is_some())?))
        }
        _ => Some((gguf_name(&path)?, path)),
    };
    entries(folder).into_iter().filter_map(model).collect()
}

/// In the order of their names.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths =
        Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

/// Nothing for a vision projector, or for any shard but the first.
fn gguf_name(path: &Path) -> Option<String> {
    let stem = path.file_stem()?.to_str()?;
    if !path.extension()?.eq_ignore_ascii_case("gguf") || stem.starts_with('.') || stem.contains("mmproj") {
        return None;
    }
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [count, "of", shard, name] if is_number(count) && is_number(shard) => {
            (shard == "00001").then(|| name.to_owned())
        }
        _ => Some(stem.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_model_is_listed_once() {
        let folder = tempfile::tempdir().unwrap();
        let listed = [("a.1", "a.1.gguf"), ("b", "b-00001-of-00002.gguf"), ("c", "c/z.gguf"), ("d", "d")];
        let files = ["b-00002-of-00002.gguf", "c/mmproj-z.gguf", "d/config.json", "e/notes.txt", "f.txt"];
        for file in
            listed[..3].iter().map(|(_, file)| *file).chain(files).map(|file| folder.path().join(file))
        {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        assert_eq!(
            models(folder.path()),
            listed.map(|(name, path)| (name.to_owned(), folder.path().join(path))).into()
        );
    }
}

//! Measurements that are kept between runs. Each has a file of its own, so processes never overwrite each other's.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// A file of another version is ignored, and replaced by the next write.
const VERSION: u64 = 1;
const LONGEST_FILE: u64 = 1 << 20;

/// The place of one value.
pub(super) struct Entry {
    path: PathBuf,
    /// All that the value depends on.
    key: Value,
}

impl Entry {
    pub fn new(cache: &Path, kind: &str, key: Value) -> Self {
        let hash = xxhash_rust::xxh3::xxh3_64(key.to_string().as_bytes());
        Self { path: cache.join("placement").join(format!("{kind}-{hash:016x}.json")), key }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The value, unless it is absent or damaged.
    pub fn read(&self) -> Option<Value> {
        let file = io::BufReader::new(fs::File::open(&self.path).ok()?.take(LONGEST_FILE));
        let mut contents: Value = serde_json::from_reader(file).ok()?;
        let is_ours = contents["version"] == VERSION && contents["key"] == self.key;
        contents.get_mut("value").filter(|_| is_ours).map(Value::take)
    }

    pub fn write(&self, value: Value) -> io::Result<()> {
        let folder = self.path.parent().unwrap_or(&self.path);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        let contents = json!({ "version": VERSION, "key": self.key, "value": value });
        draft.write_all(format!("{contents:#}\n").as_bytes())?;
        draft.persist(&self.path)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_comes_back_only_from_a_whole_file_of_this_version_and_key() {
        let folder = tempfile::tempdir().unwrap();
        let entry = |key: &str| Entry::new(folder.path(), "layers", json!({ "model": key }));
        assert_eq!(entry("a").read(), None);
        entry("a").write(json!(7)).unwrap();
        assert_eq!((entry("a").read(), entry("b").read()), (Some(json!(7)), None));

        let text = fs::read_to_string(entry("a").path()).unwrap();
        let (later, other) =
            (text.replace("\"version\": 1", "\"version\": 2"), text.replace("\"a\"", "\"b\""));
        for damaged in [&text[..text.len() / 2], &later, &other, "[]"] {
            fs::write(entry("a").path(), damaged).unwrap();
            assert_eq!(entry("a").read(), None, "{damaged}");
        }
    }
}

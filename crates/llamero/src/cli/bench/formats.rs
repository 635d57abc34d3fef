//! llama-bench's formats. In each, text from a file's name or a model stays text.

use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Md,
    Csv,
    Json,
    Jsonl,
}

/// A row of cells, each a heading, a width and a text.
pub fn markdown(cells: &[(&str, usize, String)], with_header: bool) -> String {
    let line = |text: fn(&(&str, usize, String)) -> String| {
        cells.iter().map(|cell| format!("| {:>width$} ", text(cell), width = cell.1)).collect::<String>()
            + "|\n"
    };
    let header = || line(|cell| cell.0.to_owned()) + &line(|cell| "-".repeat(cell.1 - 1) + ":");
    with_header.then(header).unwrap_or_default() + &line(|cell| plain(&cell.2))
}

/// `text` on one line of Markdown, where it is neither markup nor the end of a cell.
pub fn plain(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        let is_in_word = || {
            text[..at].ends_with(char::is_alphanumeric) && text[at + 1..].starts_with(char::is_alphanumeric)
        };
        if r"\|<>[]`*&~".contains(c) || (c == '_' && !is_in_word()) {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}

/// Every field but the lists of samples.
pub fn csv(fields: &[(&str, Value)], with_header: bool) -> String {
    let scalars = || fields.iter().filter(|(_, value)| !value.is_array());
    let header = || Vec::from_iter(scalars().map(|(name, _)| *name)).join(",") + "\n";
    let values = scalars().map(|(_, value)| match value {
        // A spreadsheet would take such a name for a formula.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            quote(&format!("'{text}"))
        }
        Value::String(text) => quote(text),
        Value::Bool(flag) => u8::from(*flag).to_string(),
        number => number.to_string(),
    });
    with_header.then(header).unwrap_or_default() + &Vec::from_iter(values).join(",") + "\n"
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_stay_text_in_markdown() {
        let row = markdown(&[("", 1, "<b>[a](b)`*\\|\n_q4_k_ &amp;".into())], false);
        assert_eq!(row, "| \\<b\\>\\[a\\](b)\\`\\*\\\\\\| \\_q4_k\\_ \\&amp; |\n");
    }

    #[test]
    fn names_stay_text_in_csv() {
        let fields = [("a", json!("x,\"y\"")), ("b", json!("=1+1")), ("c", json!([1])), ("d", json!(2))];
        assert_eq!(csv(&[("", json!("\t@a\nb"))], false), "\"'\t@a\nb\"\n");
        assert_eq!(csv(&fields, true), "a,b,d\n\"x,\"\"y\"\"\",\"'=1+1\",2\n");
    }
}

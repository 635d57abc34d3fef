//! The flags that hold a reply to a form.

use std::path::PathBuf;

use llamero::Grammar;

use crate::cli::failure::Result;
use crate::cli::input::text_or_file;

#[derive(clap::Args)]
#[command(next_help_heading = "Form of the reply")]
#[group(id = "form", multiple = false)]
pub struct Flags {
    /// Reply with JSON that is valid under this schema; {} is any
    #[arg(short, long, value_name = "SCHEMA")]
    json_schema: Option<String>,
    /// A file with the schema
    #[arg(long, value_name = "PATH")]
    json_schema_file: Option<PathBuf>,
    /// Reply with text of this GBNF grammar
    #[arg(long, value_name = "GRAMMAR")]
    grammar: Option<String>,
    /// A file with the grammar
    #[arg(long, value_name = "PATH")]
    grammar_file: Option<PathBuf>,
    /// Reply with text that this regular expression matches as a whole
    #[arg(long, value_name = "PATTERN")]
    regex: Option<String>,
}

impl Flags {
    pub fn read(&self) -> Result<Option<Grammar>> {
        let schema = text_or_file(self.json_schema.as_deref(), self.json_schema_file.as_deref())?;
        let schema = schema.as_deref().map(Grammar::json_schema).transpose()?;
        let grammar = text_or_file(self.grammar.as_deref(), self.grammar_file.as_deref())?.map(Grammar::gbnf);
        Ok(schema.or(grammar).or(self.regex.as_ref().map(Grammar::regex)))
    }
}

//! The flags that replace a model's chat template.

use std::path::PathBuf;

use crate::cli::failure::Result;
use crate::cli::input;

const CHATML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
                      {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

#[derive(clap::Args)]
#[command(next_help_heading = "Chat template")]
pub struct Template {
    /// Jinja text, or the name chatml, in place of the model's chat template
    #[arg(long, value_name = "JINJA", value_parser = source, conflicts_with = "chat_template_file")]
    chat_template: Option<String>,
    /// A file with such text
    #[arg(long, value_name = "PATH")]
    chat_template_file: Option<PathBuf>,
}

impl Template {
    pub fn read(&self) -> Result<Option<String>> {
        input::text_or_file(self.chat_template.as_deref(), self.chat_template_file.as_deref())
    }
}

/// Any word is valid Jinja, which would make a name the whole of every prompt.
fn source(text: &str) -> Result<String, &'static str> {
    match text {
        "chatml" => Ok(CHATML.to_owned()),
        _ if text.contains("{{") || text.contains("{%") => Ok(text.to_owned()),
        _ => Err(
            "of llama.cpp's built-in templates, only chatml is here; leave the flag out for the model's own, \
                  or give a file with --chat-template-file",
        ),
    }
}

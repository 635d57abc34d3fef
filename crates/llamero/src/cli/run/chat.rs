//! `llamero run` on a terminal: a conversation.

use std::path::Path;

use llamero::{ErrorKind, FinishReason, Message, ReplyOptions, Sequence, Session};
use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::{Cmd, Config, DefaultEditor, KeyCode, KeyEvent, Modifiers};

use super::stream;
use crate::cli::failure::{Failure, Result};
use crate::cli::{console, input, interrupt, output};

const HELP: &str = "\
End a line with \\ or press Alt-Enter for another line. Ctrl-C stops a reply, and Ctrl-D leaves.
  /save FILE   write the conversation
  /load FILE   go on with one that was saved
  /clear       start again
  /exit        leave";

const HISTORY_LINES: usize = 1000;

/// A message in a saved conversation, as chat APIs write it.
#[derive(serde::Serialize, serde::Deserialize)]
struct Saved {
    role: String,
    content: String,
}

pub struct Chat<'a> {
    pub session: &'a mut Session,
    pub sequence: Sequence,
    pub options: ReplyOptions,
    pub messages: Vec<Message>,
}

impl Chat<'_> {
    pub fn converse(mut self) -> Result<()> {
        let terminal = |error| Failure::new(format_args!("cannot read the terminal: {error}"));
        let config = Config::builder().max_history_size(HISTORY_LINES).map_err(terminal)?.build();
        let mut history = FileHistory::with_config(&config);
        // The chat works without this file.
        let mut file = llamero::system::cache_dir().map(|folder| folder.join("chat-history"));
        file.iter().for_each(|path| drop(history.load(path)));
        console::note(HELP);
        loop {
            let text = match read_message(&config, &mut history) {
                Ok(text) if !text.trim().is_empty() => text,
                Ok(_) | Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(terminal(error)),
            };
            let _ = history.add(&text);
            if let Some(Err(cause)) = file.as_deref().map(|path| remember(&config, path, &text)) {
                tracing::warn!("messages cannot be kept for the next chat: {cause}");
                file = None;
            }
            let (word, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
            let outcome = match (word, rest.trim()) {
                ("/exit" | "/quit" | "/bye", "") => return Ok(()),
                ("/clear", "") => {
                    self.messages.retain(|message| message.role() == "system");
                    Ok(())
                }
                ("/save", path) if !path.is_empty() => self.save(Path::new(path)),
                ("/load", path) if !path.is_empty() => self.load(Path::new(path)),
                // A message can start with a path.
                _ if word
                    .strip_prefix('/')
                    .is_some_and(|name| name.chars().all(|c| c.is_alphabetic() || c == '?')) =>
                {
                    console::note(HELP);
                    Ok(())
                }
                _ => self.answer(text),
            };
            match outcome {
                Err(Failure::Error(problem)) => console::note(format_args!("error: {problem}")),
                outcome => outcome?,
            }
        }
    }

    /// A message that gets no answer is not kept.
    fn answer(&mut self, text: String) -> Result<()> {
        let mut messages = [&self.messages[..], &[Message::user(text)]].concat();
        let prompt = self.session.model().tokenizer().encode_chat(&messages)?;
        let options = self.options.clone().cancel_flag(interrupt::defer_again());
        let mut reply =
            self.session.reply(self.sequence, &prompt, &options).map_err(|error| match error.kind() {
                ErrorKind::ContextFull => Failure::new(format_args!("{error}; /clear starts again")),
                _ => error.into(),
            })?;
        let answer = stream::print(&mut reply)?;
        match reply.finish_reason() {
            Some(FinishReason::ContextFull) => tracing::warn!("the context is full; /clear starts again"),
            Some(FinishReason::Cancelled) => console::note("(stopped)"),
            _ => {}
        }
        if !answer.is_empty() {
            messages.push(Message::assistant(answer));
            self.messages = messages;
        }
        console::print('\n')
    }

    fn save(&self, path: &Path) -> Result<()> {
        if path.metadata().is_ok_and(|file| file.len() > 0 && (!file.is_file() || read(path).is_err())) {
            return Err(Failure::at(path, "something other than a conversation has this name"));
        }
        let saved = self
            .messages
            .iter()
            .map(|message| Saved { role: message.role().into(), content: message.content().into() });
        output::write(path, &serde_json::to_string_pretty(&Vec::from_iter(saved)).map_err(Failure::new)?)?;
        console::note(format_args!("saved {} messages", self.messages.len()));
        Ok(())
    }

    fn load(&mut self, path: &Path) -> Result<()> {
        self.messages = read(path)?;
        console::note(format_args!("loaded {} messages", self.messages.len()));
        Ok(())
    }
}

fn read(path: &Path) -> Result<Vec<Message>> {
    let saved: Vec<Saved> = serde_json::from_str(&input::read_file(path)?)
        .map_err(|cause| Failure::at(path, format_args!("not a conversation: {:.200}", cause.to_string())))?;
    Ok(saved.into_iter().map(|Saved { role, content }| Message::new(role, content)).collect())
}

/// Adds a message to the history's file as other chats have left it. The editor's own way empties a full one first.
fn remember(config: &Config, path: &Path, text: &str) -> rustyline::Result<()> {
    let (mut history, folder) = (FileHistory::with_config(config), path.parent().unwrap_or(path));
    let _ = history.load(path);
    if history.add(text)? {
        std::fs::create_dir_all(folder)?;
        let draft = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        history.save(&draft)?;
        draft.persist(path).map_err(|refusal| refusal.error)?;
    }
    Ok(())
}

/// An editor takes SIGINT for itself as long as it exists, so none may outlast a message.
fn read_message(config: &Config, history: &mut FileHistory) -> rustyline::Result<String> {
    let mut editor = DefaultEditor::with_history(config.clone(), std::mem::take(history))?;
    editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
    let text = read_lines(&mut editor);
    *history = std::mem::take(editor.history_mut());
    text
}

fn read_lines(editor: &mut DefaultEditor) -> rustyline::Result<String> {
    let mut text = editor.readline("> ")?;
    while text.ends_with('\\') {
        text.pop();
        text = text + "\n" + &editor.readline(". ")?;
    }
    Ok(text)
}

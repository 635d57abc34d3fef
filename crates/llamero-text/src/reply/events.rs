//! What a parser reports.

/// A piece of a reply. No text in it is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReplyEvent {
    /// More of the model's reasoning.
    Reasoning(String),
    /// More of its answer.
    Content(String),
    /// A call begins, and the one before it is over.
    CallStart {
        /// One of the conversation's tools.
        name: String,
    },
    /// More of the latest call's arguments. Together they are a JSON object, even if the reply is cut off.
    CallArguments(String),
}

/// Appends `event`, as part of the last one if that is of its kind.
pub(super) fn append(events: &mut Vec<ReplyEvent>, event: ReplyEvent) {
    use ReplyEvent::{CallArguments, Content, Reasoning};
    match (events.last_mut(), event) {
        (_, Reasoning(text) | Content(text) | CallArguments(text)) if text.is_empty() => {}
        (Some(Reasoning(last)), Reasoning(text))
        | (Some(Content(last)), Content(text))
        | (Some(CallArguments(last)), CallArguments(text)) => last.push_str(&text),
        (_, event) => events.push(event),
    }
}

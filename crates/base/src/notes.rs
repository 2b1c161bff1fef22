//! What users should know before the work starts. It goes to `tracing`, which the command sends to
//! standard error.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex};

/// The most characters of the input that a message quotes in one place, and the most in one of its lines.
const QUOTED: usize = 120;
const LINE: usize = 800;

/// The notes that have been given. Clones share them.
#[derive(Clone, Default)]
pub struct GivenNotes(Arc<Mutex<BTreeSet<String>>>);

static IN_PROCESS: LazyLock<GivenNotes> = LazyLock::new(GivenNotes::default);

thread_local! {
    static SAID: RefCell<GivenNotes> = RefCell::new(IN_PROCESS.clone());
}

impl GivenNotes {
    /// Sets this thread's notes apart from the process's, which may have other work of its own.
    pub fn use_on_this_thread(&self) {
        SAID.set(self.clone());
    }
}

/// Whether an event is ours. The hub's client logs its own workings too.
pub fn is_note(event: &tracing::Metadata) -> bool {
    event.target().starts_with("esper")
}

/// Logs `text` unless it has been already, as the runs of a sweep would.
pub fn inform(text: String) {
    if is_new(&text) {
        tracing::info!("{}", printable(&brief(&text)));
    }
}

/// [`inform`] as a warning.
pub fn warn(text: String) {
    if is_new(&text) {
        tracing::warn!("{}", printable(&brief(&text)));
    }
}

fn is_new(text: &str) -> bool {
    SAID.with_borrow(|said| said.0.lock().is_ok_and(|mut said| said.insert(text.to_owned())))
}

/// Spells out the control codes that a file's name may hold, which a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' { shown.extend(c.escape_debug()) } else { shown.push(c) }
    }
    shown
}

/// Without its middle, if it has more than `most` characters.
fn elided(text: &str, most: usize) -> String {
    let place = |found: Option<(usize, char)>| found.map_or(0, |(at, _)| at);
    if text.chars().nth(most).is_none() {
        return text.to_owned();
    }
    let (end, start) =
        (place(text.char_indices().nth(most / 2)), place(text.char_indices().nth_back(most / 3)));
    format!("{}\u{2026}{}", &text[..end], &text[start..])
}

/// As much of the input as a message may quote, on one line.
pub fn excerpt(text: &str) -> String {
    elided(text, QUOTED).replace('\n', "\\n")
}

/// A `message` with an [`excerpt`] of all that it has in backticks, and no endless word or line.
pub fn brief(message: &str) -> String {
    let parts = message.split('`').zip([false, true].into_iter().cycle());
    let parts: Vec<_> =
        parts.map(|(part, is_quoted)| if is_quoted { excerpt(part) } else { part.to_owned() }).collect();
    let line = |line: &str| {
        elided(&line.split(' ').map(|word| elided(word, 2 * QUOTED)).collect::<Vec<_>>().join(" "), LINE)
    };
    parts.join("`").split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// The first few of `names`, and a count of the rest.
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let (mut names, mut first) = (names.into_iter(), Vec::<String>::new());
    while first.len() < 20
        && first.iter().map(String::len).sum::<usize>() < 3 * QUOTED
        && let Some(name) = names.next()
    {
        first.push(excerpt(name.as_ref()));
    }
    match (first.join(", "), names.count()) {
        (first, 0) => first,
        (first, rest) => format!("{first} and {rest} more"),
    }
}

//! What users should know before the work starts. It goes to `tracing`, which the command sends to
//! standard error.

use std::collections::BTreeSet;
use std::sync::Mutex;

/// Logs `text` unless this process has already, as the runs of a sweep would.
pub(crate) fn inform(text: String) {
    if is_new(&text) {
        tracing::info!("{}", printable(&text));
    }
}

/// [`inform`] as a warning.
pub(crate) fn warn(text: String) {
    if is_new(&text) {
        tracing::warn!("{}", printable(&text));
    }
}

fn is_new(text: &str) -> bool {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    SAID.lock().is_ok_and(|mut said| said.insert(text.to_owned()))
}

/// Spells out the control codes that a file's name may hold, which a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    let shown =
        |c: char| if c.is_control() && c != '\n' { c.escape_debug().to_string() } else { c.to_string() };
    text.chars().map(shown).collect()
}

/// The first few of `names`, and a count of the rest.
pub(crate) fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(20).map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        rest => format!("{first} and {rest} more"),
    }
}

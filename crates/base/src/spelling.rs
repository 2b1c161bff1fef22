//! What to say of a name that is not one of those allowed.

use crate::notes::excerpt;

/// The Jaro-Winkler likeness from which a name is taken for a slip.
const NEAR: f64 = 0.8;
const MAX_LISTED: usize = 70;

pub fn unknown<'a>(what: &str, found: &str, valid: impl Iterator<Item = &'a str>) -> String {
    format!("unknown {what} `{}`; {}", shortened(found), suggest(found, valid))
}

fn shortened(name: &str) -> String {
    name.chars().take(64).collect()
}

pub fn suggest<'a>(found: &str, valid: impl Iterator<Item = &'a str>) -> String {
    let valid: Vec<&str> = valid.collect();
    let found = shortened(found).to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&found, &shortened(name).to_lowercase());
    let first = valid.iter().take(MAX_LISTED).map(|name| excerpt(name)).collect::<Vec<_>>().join(", ");
    let listed = match valid.len() {
        ..=MAX_LISTED => first,
        count => format!("{first} and {} more", count - MAX_LISTED),
    };
    match valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= NEAR => {
            format!("did you mean `{nearest}`? (valid: {listed})")
        }
        Some(_) => format!("valid: {listed}"),
        None => "there is none to choose from".to_owned(),
    }
}

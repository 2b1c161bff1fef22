//! What to say of a name that is not one of those allowed.

/// The Jaro-Winkler likeness from which a name is taken for a slip.
const NEAR: f64 = 0.8;

pub(super) fn unknown<'a>(what: &str, found: &str, valid: impl Iterator<Item = &'a str>) -> String {
    format!("unknown {what} `{}`; {}", shortened(found), suggest(found, valid))
}

/// The complaint, if `error` is about such a name.
pub(super) fn misspelling(error: &ron::Error) -> Option<String> {
    match error {
        ron::Error::NoSuchStructField { expected, found, .. } => {
            Some(unknown("field", found, expected.iter().copied()))
        }
        // The blueprint `Noop` holds an index, and cannot be chosen.
        ron::Error::NoSuchEnumVariant { expected, found, .. } => {
            Some(unknown("variant", found, expected.iter().copied().filter(|&name| name != "Noop")))
        }
        _ => None,
    }
}

fn shortened(name: &str) -> String {
    name.chars().take(64).collect()
}

pub(super) fn suggest<'a>(found: &str, valid: impl Iterator<Item = &'a str>) -> String {
    let valid: Vec<&str> = valid.collect();
    let found = shortened(found).to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&found, &shortened(name).to_lowercase());
    match valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= NEAR => {
            format!("did you mean `{nearest}`? (valid: {})", valid.join(", "))
        }
        Some(_) => format!("valid: {}", valid.join(", ")),
        None => "there is none to choose from".to_owned(),
    }
}

//! A column that alone gives the label away, as one does that was filled in after the outcome was known.

use esper_base::notes::some_of;

use crate::commonest;

/// It errs on at most this share of the held-out rows, and this share of those on which a guess would.
const MOST_ERRORS: (f64, f64) = (0.02, 0.1);
/// With fewer held-out rows on which a guess errs, a column could be right by chance.
const LEAST_EVIDENCE: usize = 5;
/// The training rows that are looked in.
const SAMPLE: usize = 50_000;

/// What to say if there are such `columns`.
pub fn warning(columns: &[String]) -> Option<String> {
    let names = some_of(columns.iter().map(|name| format!("`{name}`")));
    (!columns.is_empty()).then(|| {
        format!("the column {names} alone gives the label away; if new rows will not have it yet, leave it out, as data.source.ignore does for a table")
    })
}

/// Whether the first `trained` rows' classes, looked up by these `values`, are nearly all the others' too. A quantity
/// takes the nearest value's class.
pub(super) fn gives_away(values: &[f64], is_quantity: bool, labels: &[u32], trained: usize) -> bool {
    let mut sorted: Vec<(f64, u32)> =
        values.iter().copied().zip(labels[..trained].iter().copied()).take(SAMPLE).collect();
    sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let answer = |equal: &[(f64, u32)]| (equal[0].0, commonest(equal.iter().map(|pair| pair.1)).0);
    let answers: Vec<(f64, u32)> = sorted.chunk_by(|a, b| a.0.total_cmp(&b.0).is_eq()).map(answer).collect();
    let (held_out, usual) = (&labels[trained..], commonest(labels[..trained].iter().copied()).0);
    let guess = |value: f64| match answers.binary_search_by(|answer| answer.0.total_cmp(&value)) {
        Ok(at) => answers[at].1,
        Err(next) => {
            let near =
                answers[next.saturating_sub(1)..answers.len().min(next + 1)].iter().filter(|_| is_quantity);
            near.min_by(|a, b| (a.0 - value).abs().total_cmp(&(b.0 - value).abs()))
                .map_or(usual, |answer| answer.1)
        }
    };
    let guessing = held_out.len() - commonest(held_out.iter().copied()).1;
    let allowed = (MOST_ERRORS.0 * held_out.len() as f64).min(MOST_ERRORS.1 * guessing as f64) as usize;
    let mut errors = values[trained..].iter().zip(held_out).filter(|&(&value, &label)| guess(value) != label);
    guessing >= LEAST_EVIDENCE && errors.nth(allowed).is_none()
}

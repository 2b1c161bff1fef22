//! Why a GPU that is in the machine cannot be used.

use super::{Card, gpu_count, nvrtc};

const OLDER_BUILD: &str = "install the cu126 build of PyTorch 2.11, as docs/clusters.md says";

/// Why this process cannot use a card that the driver shows it, with the remedy.
pub(crate) fn unusable_gpu() -> Option<String> {
    let cards = Card::visible();
    cards.first()?;
    explain(&cards, Card::driver_version()?, nvrtc::version(), gpu_count())
}

/// `driver` and `built_for` are versions of CUDA, and libtorch `sees` this many of the `cards`.
fn explain(cards: &[Card], driver: (i32, i32), built_for: Option<(i32, i32)>, sees: usize) -> Option<String> {
    let name = &cards.first()?.name;
    let needs_turing = built_for.is_some_and(|(major, _)| major >= 13);
    if let Some(Card { name, capability: (major, minor), .. }) =
        cards.iter().find(|card| needs_turing && card.capability < (7, 5))
    {
        return Some(format!(
            "the {name} has compute capability {major}.{minor}, and this libtorch needs 7.5; {OLDER_BUILD}"
        ));
    }
    (sees == 0).then(|| match built_for {
        None => format!("there is a {name}, but this libtorch has no CUDA; install PyTorch 2.11 from PyPI"),
        Some((major, _)) if major > driver.0 => format!(
            "the driver of the {name} runs CUDA {}.{}, and this libtorch needs {major}; update it, or {OLDER_BUILD}",
            driver.0, driver.1
        ),
        Some(_) => format!("there is a {name}, but libtorch does not see it; see whether PyTorch itself does"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_cannot_be_used_is_explained_and_any_other_is_not() {
        let explained = |capability, driver, built_for, sees| {
            let card = Card { name: "card".to_owned(), capability, bytes: 1 << 34 };
            explain(&[card], driver, built_for, sees).unwrap_or_default()
        };
        assert_eq!(explained((9, 0), (13, 0), Some((13, 0)), 1), "");
        assert_eq!(explained((7, 0), (12, 2), Some((12, 6)), 1), "");
        assert!(
            explained((9, 0), (12, 4), Some((13, 0)), 0)
                .contains("runs CUDA 12.4, and this libtorch needs 13")
        );
        assert!(explained((7, 0), (13, 0), Some((13, 0)), 1).contains("capability 7.0"));
        assert!(explained((9, 0), (13, 0), None, 0).contains("has no CUDA"));
        assert!(explained((9, 0), (13, 0), Some((13, 0)), 0).contains("does not see it"));
        assert_eq!(explain(&[], (12, 0), Some((13, 0)), 0), None);
    }
}

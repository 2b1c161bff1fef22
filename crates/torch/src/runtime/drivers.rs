//! Why a GPU that is in the machine cannot be used.

use esper_cuda::{Card, nvrtc};

use super::{gpu_count, load_nvrtc};

const OLDER_BUILD: &str = "install the cu126 build of PyTorch 2.11, as docs/install.md says";

/// Why this process cannot use a card that the driver shows it, with the remedy.
pub fn unusable_gpu() -> Option<String> {
    let cards = Card::visible();
    cards.first()?;
    load_nvrtc();
    explain_unusable(&cards, Card::driver_version()?, nvrtc::version(), gpu_count())
}

/// `driver` and `built_for` are versions of CUDA, and libtorch `sees` this many of the `cards`.
pub fn explain_unusable(
    cards: &[Card],
    driver: (i32, i32),
    built_for: Option<(i32, i32)>,
    sees: usize,
) -> Option<String> {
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

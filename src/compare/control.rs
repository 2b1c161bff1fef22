//! Who plays in a comparison.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The controls, in the order that they are shown, and the two kinds of controller that they judge. `--skip` takes
/// those that cost time and are not asked for otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Control {
    #[value(skip)]
    Static,
    #[value(skip)]
    Uncut,
    Random,
    Heuristic,
    Schedule,
    #[value(skip)]
    Scene,
    Scratch,
    Widened,
    Matched,
    Search,
    #[value(skip)]
    Learned,
    #[value(skip)]
    Agent,
}

impl Control {
    /// Whether it is a policy or an agent.
    pub(super) fn is_judged(self) -> bool {
        matches!(self, Self::Learned | Self::Agent)
    }

    /// Whether it copies one controller's networks, and so shares its detail.
    pub(super) fn is_follower(self) -> bool {
        matches!(self, Self::Scratch | Self::Widened | Self::Matched)
    }

    /// What a verdict calls it, and its turn there. Without a turn, it is named last, and only if growth lost to it.
    /// The host `shrinks` if it starts above a cap.
    pub(super) fn in_a_verdict(self, shrinks: bool) -> (&'static str, Option<usize>) {
        match self {
            Self::Uncut => ("the uncut network", Some(0)),
            Self::Static if shrinks => ("the cap's own cuts (static)", Some(1)),
            Self::Widened if shrinks => ("an evenly narrow one from scratch (widened)", Some(2)),
            Self::Matched if shrinks => ("that one at the same training cost (matched)", Some(3)),
            Self::Static => ("the unchanged network", Some(1)),
            Self::Widened => ("a wider one of the same size (widened)", Some(2)),
            Self::Matched => ("a wider one at the same training cost (matched)", Some(3)),
            Self::Scratch => ("its own network trained from scratch", Some(4)),
            Self::Search => ("the best of some random plans (search)", Some(5)),
            Self::Schedule => ("the best simple schedule", None),
            Self::Scene => ("the scene's own rule", None),
            Self::Heuristic => ("the heuristic", None),
            Self::Random => ("random play", None),
            Self::Learned => ("the policy", None),
            Self::Agent => ("the agent", None),
        }
    }
}

impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

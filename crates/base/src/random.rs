//! Keyed random streams. What one stream draws never shifts another, so two controllers that are
//! given one seed meet the same hosts and batches.

use rand::SeedableRng;

pub type Stream = rand_chacha::ChaCha8Rng;

/// What a stream is drawn for.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    Batches,
    HostWeights,
    /// The `count`th seed of a slot.
    SeedWeights {
        slot: usize,
        count: usize,
    },
    Actions,
    PolicyWeights,
    Minibatches,
    DataOrder,
    Tests,
    /// The root of an epoch's masks.
    Dropout {
        epoch: usize,
    },
    /// Those of a search.
    Plans,
    /// Those of a variety.
    Tasks,
    /// Those of `fit`.
    Candidates,
    /// Those that start after an epoch, or are drawn `again` in it.
    NewChannels {
        epoch: usize,
        again: bool,
    },
    /// Those that are only tried after an epoch, to measure their gradient.
    TrialChannels {
        epoch: usize,
    },
}

/// Names one episode. Streams that belong to a whole round or run leave the rest at 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Key {
    pub seed: u64,
    /// Keeps the episodes of `compare` and `grow` apart from every training round.
    pub unseen: bool,
    pub round: usize,
    pub env: usize,
}

impl Key {
    pub fn of_run(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn stream(self, purpose: Purpose) -> Stream {
        let (tag, slot, count) = match purpose {
            Purpose::Batches => (0, 0, 0),
            Purpose::HostWeights => (1, 0, 0),
            Purpose::SeedWeights { slot, count } => (2, slot, count),
            Purpose::Actions => (3, 0, 0),
            Purpose::PolicyWeights => (4, 0, 0),
            Purpose::Minibatches => (5, 0, 0),
            Purpose::DataOrder => (6, 0, 0),
            Purpose::Tests => (7, 0, 0),
            Purpose::Dropout { epoch } => (8, 0, epoch),
            Purpose::Plans => (9, 0, 0),
            Purpose::Tasks => (10, 0, 0),
            Purpose::Candidates => (11, 0, 0),
            Purpose::NewChannels { epoch, again } => (12, usize::from(again), epoch),
            Purpose::TrialChannels { epoch } => (13, 0, epoch),
        };
        let mut bytes = [0; 32];
        bytes[..8].copy_from_slice(&self.seed.to_le_bytes());
        let words = [tag, usize::from(self.unseen), self.round, self.env, slot, count];
        for (place, word) in bytes[8..].chunks_exact_mut(4).zip(words) {
            place.copy_from_slice(&(word as u32).to_le_bytes());
        }
        Stream::from_seed(bytes)
    }
}

//! Learning from stored episodes: `record` makes them, and `pretrain` makes a policy of them.

mod pretrain;
mod record;

pub(crate) use pretrain::{Recordings, pretrain};
pub(crate) use record::record;

//! Networks that change shape.
//!
//! A [`Template`] is a graph with its channel [`Group`]s. A network's [`Layout`] says which channels each group has now,
//! and which blocks have been inserted. Those are the two edits. A layout is [`Built`] into plain graphs, and an
//! [`IndexMap`] between two of those carries weights, optimiser state and statistics across.

mod built;
mod channel_init;
mod deepen;
mod envelope;
mod format_1;
mod groups;
mod index_map;
mod layout;
mod template;
mod ties;

pub use self::built::{Built, Module, Unit};
pub use self::channel_init::ChannelInit;
pub(crate) use self::deepen::block_for;
pub use self::envelope::{Envelope, Origin, Own, Portion};
pub use self::groups::Group;
pub use self::index_map::IndexMap;
pub use self::layout::{Alphas, Extent, Layout};
pub(crate) use self::template::added;
pub use self::template::{Size, Template};
pub use self::ties::Ties;

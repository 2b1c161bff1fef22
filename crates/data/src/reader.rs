//! What every format's reader is given.

use esper_base::Stop;
use esper_base::memory::Budget;

use crate::{Column, Data, Store, Survey};

/// The features that a host takes of a table's or an array's columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding<'a> {
    /// Whichever suit the training rows.
    Fitted,
    /// Each number as it is, for a host that was trained elsewhere.
    Plain,
    /// Those that the host was grown on.
    Stored(&'a [Column]),
}

/// All that reading a source depends on.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// These have passed their check.
    pub settings: &'a Data,
    /// The bytes of text in an example.
    pub context: Option<usize>,
    pub encoding: Encoding<'a>,
    /// Whether the host came with weights for images, so that no array is taken for series unless the settings say so.
    pub expects_images: bool,
    /// Chooses the side of image files, if `data.size` does not.
    pub side_for: Option<&'a (dyn Fn(&Survey) -> usize + Sync)>,
    /// The fingerprints, in order, of what a host or its teacher has learnt from. None of that is tested on.
    pub seen: &'a [u64],
    pub store: &'a Store,
    pub budget: Budget,
    pub stop: &'a Stop,
}

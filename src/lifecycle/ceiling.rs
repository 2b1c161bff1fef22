//! What holds a host that starts above a cap: a ceiling that falls to the cap in steps.

use esper_network::{Catalog, Layout, Size};

use crate::scene::{Caps, STEP_EPOCHS, Scene, Timetable};

/// The most epochs that a narrowing seed takes when the engine sees it through: it may have the slowest ramp, to half way.
const SLOWEST_EPOCHS: usize = 13;

#[derive(Debug, Clone)]
pub(crate) struct Ceiling {
    pub caps: Caps,
    start: Size,
    timetable: Timetable,
}

impl Ceiling {
    /// `None` if the host starts within its caps.
    pub fn new(scene: &Scene, catalog: &Catalog) -> Option<Self> {
        let (caps, start) = (scene.caps(), Size::of(&catalog.host));
        (!caps.allow(start)).then(|| Self { caps, start, timetable: scene.timetable(true) })
    }

    /// Each step takes the same share off.
    pub fn after(&self, epoch: usize) -> Caps {
        let left = 1.0 - self.timetable.progress(epoch);
        let lowered = |cap: usize, start: usize| {
            (cap as f64 * (start as f64 / cap as f64).max(1.0).powf(left)).round() as usize
        };
        Caps {
            parameters: self.caps.parameters.map(|cap| lowered(cap, self.start.parameters)),
            multiply_adds: self.caps.multiply_adds.map(|cap| lowered(cap, self.start.multiply_adds)),
            activations: self.caps.activations.map(|cap| lowered(cap, self.start.activations)),
        }
    }

    pub fn is_above_caps(&self, layout: &Layout) -> bool {
        !self.caps.allow(layout.size())
    }

    /// Whether the engine must start to narrow a network after `epoch`.
    pub fn is_due(&self, layout: &Layout, epoch: usize) -> bool {
        layout.seeds().next().is_none() && !self.after(epoch).allow(layout.size())
    }

    /// Whether a controller may start a narrowing of its own, without holding up the engine's.
    pub fn has_time(&self, layout: &Layout, epoch: usize) -> bool {
        epoch + SLOWEST_EPOCHS + STEP_EPOCHS <= self.timetable.epochs
            && self.after(epoch).allow(layout.catalog.size(&layout.after_cuts()))
    }
}

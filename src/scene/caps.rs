//! The limits on a network's size.

use esper_network::Size;

use super::Scene;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Caps {
    pub parameters: Option<usize>,
    pub multiply_adds: Option<usize>,
}

impl Caps {
    /// Each that is set: its field, the cap, and how much of it `size` takes.
    pub fn against(self, size: Size) -> impl Iterator<Item = (&'static str, usize, usize)> {
        let both = [
            ("max_parameters", self.parameters, size.parameters),
            ("max_multiply_adds", self.multiply_adds, size.multiply_adds),
        ];
        both.into_iter().filter_map(|(field, cap, taken)| Some((field, cap?, taken)))
    }

    /// The first that `size` passes.
    pub fn passed_by(self, size: Size) -> Option<(&'static str, usize, usize)> {
        self.against(size).find(|(_, cap, taken)| taken > cap)
    }

    pub fn allow(self, size: Size) -> bool {
        self.passed_by(size).is_none()
    }

    pub fn are_set(self) -> bool {
        self.parameters.or(self.multiply_adds).is_some()
    }
}

impl Scene {
    pub(crate) fn caps(&self) -> Caps {
        Caps { parameters: self.max_parameters, multiply_adds: self.max_multiply_adds }
    }
}

//! The limits on a network's size.

use esper_network::Size;

use super::Scene;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Caps {
    pub parameters: Option<usize>,
    pub multiply_adds: Option<usize>,
    pub activations: Option<usize>,
}

impl Caps {
    /// Each that is set: its field, the cap, and how much of it `size` takes.
    pub fn against(self, size: Size) -> impl Iterator<Item = (&'static str, usize, usize)> {
        let all = [
            ("max_parameters", self.parameters, size.parameters),
            ("max_multiply_adds", self.multiply_adds, size.multiply_adds),
            ("max_activations", self.activations, size.activations),
        ];
        all.into_iter().filter_map(|(field, cap, taken)| Some((field, cap?, taken)))
    }

    /// The first that `size` passes.
    pub fn passed_by(self, size: Size) -> Option<(&'static str, usize, usize)> {
        self.against(size).find(|(_, cap, taken)| taken > cap)
    }

    pub fn allow(self, size: Size) -> bool {
        self.passed_by(size).is_none()
    }

    /// Each times its own of these `factors`.
    pub fn times(self, [parameters, multiply_adds, activations]: [f64; 3]) -> Self {
        let times = |cap: Option<usize>, factor: f64| cap.map(|cap| (cap as f64 * factor) as usize);
        Self {
            parameters: times(self.parameters, parameters),
            multiply_adds: times(self.multiply_adds, multiply_adds),
            activations: times(self.activations, activations),
        }
    }

    pub fn are_set(self) -> bool {
        self.parameters.or(self.multiply_adds).or(self.activations).is_some()
    }
}

impl Scene {
    pub(crate) fn without_caps(self) -> Self {
        Self { max_parameters: None, max_multiply_adds: None, max_activations: None, ..self }
    }

    pub(crate) fn caps(&self) -> Caps {
        Caps {
            parameters: self.max_parameters,
            multiply_adds: self.max_multiply_adds,
            activations: self.max_activations,
        }
    }
}

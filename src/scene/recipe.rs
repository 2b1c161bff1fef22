//! The recipe that trains hosts. A scene that names no part of one gets Muon's; one that does names its own optimiser, or gets SGD.

use super::syntax::Node;
use super::variety::is_within;
use super::{Optimizer, Scene, Training};

/// The parts of a recipe. The first three have defaults that depend on the others.
const PARTS: [&str; 6] = [
    "training.optimizer",
    "training.lr",
    "training.weight_decay",
    "training.momentum",
    "training.lr_schedule",
    "training.lr_drops",
];

/// Which parts a scene names. Scenes that differ only in this are equal.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NamedParts([bool; PARTS.len()]);

/// A scene that is built in Rust keeps the optimiser that it is given.
impl Default for NamedParts {
    fn default() -> Self {
        Self(PARTS.map(|part| part == PARTS[0]))
    }
}

impl PartialEq for NamedParts {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// An optimiser's rate and decay.
fn defaults_of(optimizer: Optimizer) -> [f64; 2] {
    let Training { lr, weight_decay, .. } = Training::default();
    if optimizer == Optimizer::Muon { [0.02, 0.05] } else { [lr, weight_decay] }
}

impl Training {
    pub(crate) fn starts_at_identity(&self) -> bool {
        self.identity_start.unwrap_or(self.optimizer == Optimizer::Muon)
    }

    pub(crate) fn alternates_flips(&self) -> bool {
        self.alternate_flips.unwrap_or(self.optimizer == Optimizer::Muon)
    }
}

impl Scene {
    /// Notes which parts `tree` names, within `key` or, with none, anywhere, and gives the others their defaults.
    /// `before` is the optimiser that the scene had until then.
    pub(super) fn note_recipe(&mut self, tree: &Node, key: Option<&str>, before: Optimizer) {
        let is_parsed = PARTS.map(|part| key.is_none_or(|key| is_within(part, key)));
        if is_parsed.contains(&true) {
            for index in (0..PARTS.len()).filter(|&index| is_parsed[index]) {
                self.named_parts.0[index] = tree.at(PARTS[index]).is_some();
            }
            self.settle_recipe(defaults_of(if is_parsed == [true; _] {
                Training::default().optimizer
            } else {
                before
            }));
        }
    }

    /// Goes back to SGD if the scene names no part, and carries on a `stored` one that had that.
    pub(super) fn keep_recipe_of(&mut self, stored: &Self) {
        if !self.named_parts.0.contains(&true) && stored.training.optimizer == Optimizer::Sgd {
            let before = std::mem::replace(&mut self.training.optimizer, Optimizer::Sgd);
            self.named_parts.0[0] = true;
            self.settle_recipe(defaults_of(before));
        }
    }

    /// A rate or a decay that is not as in `defaults` was set in some other way, and stays.
    fn settle_recipe(&mut self, defaults: [f64; 2]) {
        let (named, is_rate_written) = (self.named_parts.0, self.is_rate_written());
        if !named[0] {
            let is_varied = self.variety.keys.iter().any(|(key, _)| PARTS.contains(&key.as_str()));
            self.training.optimizer =
                if is_varied || named.contains(&true) { Optimizer::Sgd } else { Optimizer::Muon };
        }
        let Training { optimizer, lr, weight_decay, .. } = &mut self.training;
        for (index, value) in [lr, weight_decay].into_iter().enumerate() {
            if !named[1 + index] && *value == defaults[index] {
                *value = defaults_of(*optimizer)[index];
            }
        }
        self.note_rate(is_rate_written);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MUON: (Optimizer, f64, f64) = (Optimizer::Muon, 0.02, 0.05);
    const SGD: (Optimizer, f64, f64) = (Optimizer::Sgd, 0.05, 5e-4);

    fn recipe(scene: &Scene) -> (Optimizer, f64, f64) {
        (scene.training.optimizer, scene.training.lr, scene.training.weight_decay)
    }

    fn written(text: &str, settings: &[(&str, &str)]) -> Scene {
        let mut scene = Scene::parse(text, "test").unwrap();
        settings.iter().for_each(|(key, value)| scene.set(key, value).unwrap());
        scene
    }

    #[test]
    fn muons_recipe_is_taken_whole_or_not_at_all() {
        let cases = [
            ("batch_size", "32", MUON),
            ("optimizer", "Muon", MUON),
            ("lr", "0.02", (SGD.0, 0.02, SGD.2)),
            ("weight_decay", "0.05", (SGD.0, SGD.1, 0.05)),
            ("momentum", "0.9", SGD),
            ("lr_schedule", "Cosine", SGD),
            ("optimizer", "AdamW", (Optimizer::AdamW, SGD.1, SGD.2)),
        ];
        for (field, value, expected) in cases {
            let (group, key) = (format!("({field}: {value})"), format!("training.{field}"));
            let ways = [
                written(&format!("(training: {group})"), &[]),
                written("()", &[(&key, value), ("epochs", "3")]),
                written("(training: (optimizer: Muon, lr: 1))", &[("training", &group)]),
            ];
            assert_eq!(ways.each_ref().map(recipe), [expected; 3], "{group}");
            assert_eq!(recipe(&written(&ways[1].to_ron().unwrap(), &[("epochs", "4")])), expected);
        }
        let settings = [("training.lr", "0.1"), ("training.optimizer", "Muon")];
        assert_eq!(recipe(&written("()", &settings)), (MUON.0, 0.1, MUON.2));
        assert_eq!(recipe(&written(r#"(variety: {"training.lr": [0.1, 0.2]})"#, &[])), SGD);
    }

    #[test]
    fn what_was_stored_or_built_with_sgd_keeps_it() {
        let stored = written("(format: 1)", &[]);
        assert_eq!(
            [&stored, &written("()", &[]).carrying_on(&stored), &Scene::default()].map(recipe),
            [SGD; 3]
        );
        assert_eq!(recipe(&written("()", &[]).carrying_on(&written("()", &[]))), MUON);
    }
}

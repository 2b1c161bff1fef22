//! Policies that were trained on one scene, judged together: what does training such a policy give?

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::control::Control;
use super::results::{EpisodeResult, Played};
use crate::control::is_general;
use crate::episode::{Decider, PolicySource};
use crate::scene::Scene;
use crate::statistics::Interval;

/// The paths of each set of two or more different policies whose scenes differ only in their seeds.
pub(super) fn replicates(learned: &[(&PolicySource, Decider)]) -> Vec<Vec<String>> {
    let (mut sets, mut seen) = (Vec::<(Scene, Vec<String>)>::new(), Vec::new());
    for (source, decider) in learned.iter().filter(|(source, _)| !is_general(&source.0)) {
        let (Ok(mut scene), identity) = (source.scene(), decider.identity()) else { continue };
        if seen.contains(&identity) {
            continue;
        }
        seen.push(identity);
        (scene.seed, scene.engine, scene.telemetry) = Default::default();
        let path = source.0.display().to_string();
        match sets.iter_mut().find(|(other, _)| *other == scene) {
            Some((_, paths)) => paths.push(path),
            None => sets.push((scene, vec![path])),
        }
    }
    sets.into_iter().map(|(_, paths)| paths).filter(|paths| paths.len() > 1).collect()
}

/// Their intervals cover the luck of training a policy, and that of the episodes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OverPolicies {
    pub policies: Vec<String>,
    pub score: Interval,
    pub test_accuracy: Interval,
    pub parameters: Interval,
    /// Each policy is measured against its own `scratch`, `widened` and `matched`.
    pub score_over: BTreeMap<Control, Interval>,
}

impl OverPolicies {
    /// One test example is worth `step` points.
    pub fn new(policies: &[String], all: &[Played], step: f64) -> Self {
        let named =
            |path| all.iter().find(|own| own.name == Control::Learned && own.detail.as_ref() == Some(path));
        let members: Vec<&Played> = policies.iter().filter_map(named).collect();
        let interval = |figure: fn(&EpisodeResult) -> f64| {
            let rows: Vec<_> = members.iter().map(|own| own.rows.iter().map(figure).collect()).collect();
            Interval::crossed(&rows, 0.0)
        };
        let mut leads = BTreeMap::<Control, Vec<_>>::new();
        for own in &members {
            // A path that was given twice has its followers twice.
            let rivals: BTreeMap<_, _> = own.rivals(all).map(|rival| (rival.name, rival)).collect();
            rivals
                .into_iter()
                .for_each(|(name, rival)| leads.entry(name).or_default().push(own.leads_over(rival)));
        }
        Self {
            policies: policies.to_vec(),
            score: interval(|row| row.score).within(f64::MIN, 100.0),
            test_accuracy: interval(|row| row.test_accuracy).within(0.0, 100.0),
            parameters: interval(|row| row.cost.map_or(0, |cost| cost.parameters) as f64)
                .within(0.0, f64::MAX),
            score_over: leads
                .into_iter()
                .map(|(name, rows)| (name, Interval::crossed(&rows, step)))
                .collect(),
        }
    }

    pub fn label(&self) -> String {
        format!("all {} policies like {}", self.policies.len(), self.policies[0])
    }
}

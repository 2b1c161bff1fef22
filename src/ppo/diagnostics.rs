//! What an update reports, and what in it counts as an anomaly.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Spec;

pub(crate) const SANE_RATIOS: std::ops::RangeInclusive<f32> = 0.1..=5.0;
/// The most steps that one ratio anomaly lists.
const MAX_CULPRITS: usize = 16;
/// A head has collapsed below the first entropy, and has recovered above the second.
pub(crate) const COLLAPSED_ENTROPY: f32 = 0.02;
const RECOVERED_ENTROPY: f32 = 0.1;
/// Rounds of debug telemetry after an anomaly.
const DEBUG_ROUNDS: usize = 3;

/// A step and head whose probability moved too far.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Culprit {
    pub episode: usize,
    /// From 1.
    pub step: usize,
    pub head: String,
    pub ratio: f32,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "anomaly", rename_all = "snake_case")]
pub(crate) enum Anomaly {
    Ratio {
        steps: Vec<Culprit>,
    },
    EntropyCollapse {
        head: String,
        entropy: f32,
    },
    /// The update was skipped.
    NonFinite,
}

/// One update's figures. Losses, KL, clip share and gradient norm are means over its minibatches.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Report {
    pub policy_loss: f32,
    pub value_loss: f32,
    /// By head, from 0 to 1; a head that never had a choice is left out.
    pub entropy: BTreeMap<String, f32>,
    pub entropy_weight: f32,
    pub approx_kl: f32,
    pub clip_fraction: f32,
    pub ratio_min: f32,
    pub ratio_max: f32,
    pub explained_variance: f32,
    pub grad_norm: f32,
    /// Fewer than passes x minibatches if KL stopped the update.
    pub optimizer_steps: usize,
    pub anomalies: Vec<Anomaly>,
    /// By tensor, on the last minibatch; only while debug telemetry is on.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub grad_norms: BTreeMap<String, f32>,
}

/// One head's ratio and entropy at one step.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    pub place: (usize, usize),
    pub head: usize,
    pub ratio: f32,
    pub entropy: f32,
}

/// What one minibatch measured.
#[derive(Debug, Default)]
pub(super) struct Measures {
    pub steps: usize,
    pub policy_loss: f32,
    pub value_loss: f32,
    pub grad_norm: f32,
    pub samples: Vec<Sample>,
}

impl Measures {
    /// Schulman's estimate, `r - 1 - ln r`, summed over the used heads and averaged over steps.
    pub fn kl(&self) -> f32 {
        let term = |sample: &Sample| sample.ratio - 1.0 - sample.ratio.max(f32::MIN_POSITIVE).ln();
        self.samples.iter().map(term).sum::<f32>() / self.steps as f32
    }
}

impl Report {
    pub(super) fn of(minibatches: &[Measures], spec: &Spec, clip: f32) -> Self {
        let mean = |figure: fn(&Measures) -> f32| {
            minibatches.iter().map(figure).sum::<f32>() / minibatches.len() as f32
        };
        let samples = || minibatches.iter().flat_map(|measures| &measures.samples);
        let entropy = spec.heads.iter().enumerate().filter_map(|(head, spec)| {
            let values = || samples().filter(|sample| sample.head == head).map(|sample| sample.entropy);
            values().next().map(|_| (spec.name.clone(), values().sum::<f32>() / values().count() as f32))
        });
        let mut wild: Vec<&Sample> =
            samples().filter(|sample| !SANE_RATIOS.contains(&sample.ratio)).collect();
        wild.sort_by_key(|sample| (sample.place, sample.head));
        wild.dedup_by_key(|sample| (sample.place, sample.head));
        let culprit = |&&Sample { place, head, ratio, .. }: &&Sample| Culprit {
            episode: place.0,
            step: place.1 + 1,
            head: spec.heads[head].name.clone(),
            ratio,
        };
        let steps: Vec<_> = wild.iter().take(MAX_CULPRITS).map(culprit).collect();
        Self {
            policy_loss: mean(|measures| measures.policy_loss),
            value_loss: mean(|measures| measures.value_loss),
            entropy: entropy.collect(),
            approx_kl: mean(Measures::kl),
            clip_fraction: samples().filter(|sample| (sample.ratio - 1.0).abs() > clip).count() as f32
                / samples().count().max(1) as f32,
            ratio_min: samples().map(|sample| sample.ratio).fold(1.0, f32::min),
            ratio_max: samples().map(|sample| sample.ratio).fold(1.0, f32::max),
            grad_norm: mean(|measures| measures.grad_norm),
            anomalies: if steps.is_empty() { Vec::new() } else { vec![Anomaly::Ratio { steps }] },
            ..Self::default()
        }
    }
}

/// Watches updates, and turns on debug telemetry for a few rounds after an anomaly.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct AnomalyMonitor {
    /// Heads whose collapse has been reported. A settled policy would otherwise alarm every round.
    collapsed: Vec<String>,
    debug_rounds_left: usize,
}

impl AnomalyMonitor {
    pub fn review(&mut self, report: &mut Report) {
        for (head, &entropy) in &report.entropy {
            if entropy > RECOVERED_ENTROPY {
                self.collapsed.retain(|collapsed| collapsed != head);
            } else if entropy < COLLAPSED_ENTROPY && !self.collapsed.contains(head) {
                self.collapsed.push(head.clone());
                report.anomalies.push(Anomaly::EntropyCollapse { head: head.clone(), entropy });
            }
        }
        self.debug_rounds_left =
            if report.anomalies.is_empty() { self.debug_rounds_left.saturating_sub(1) } else { DEBUG_ROUNDS };
    }

    pub fn is_debugging(&self) -> bool {
        self.debug_rounds_left > 0
    }
}

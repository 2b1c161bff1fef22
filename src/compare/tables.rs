//! A comparison as tables, for the terminal and the report.

use std::collections::BTreeMap;

use super::comparison::{ComparedTask, Comparison, IntervalMethod};
use super::control::Control;
use super::results::{ControllerResult, EpisodeResult};
use crate::statistics::Interval;
use crate::table::{Table, abbreviated};

impl Comparison {
    /// Every controller's figures, each learned policy's lead over its rivals, and the costs with the verdict.
    pub fn tables(&self) -> Vec<Table> {
        [Some(self.scores()), self.leads(), self.costs()].into_iter().flatten().collect()
    }

    fn scores(&self) -> Table {
        let row = |entry: &ControllerResult| {
            let ControllerResult { score, test_accuracy, added_parameters, score_over_static, .. } = entry;
            vec![
                entry.label(),
                format!("{score}"),
                format!("{test_accuracy}"),
                format!("{added_parameters:.0}"),
                format!("{score_over_static:+}"),
                entry.test_loss_over_static.map_or("not finite".to_owned(), |loss| format!("{loss:+.3}")),
            ]
        };
        Table {
            header: [
                "Controller",
                "Score",
                "Test accuracy (%)",
                "Added parameters",
                "Score over static",
                "Test loss over static",
            ]
            .map(String::from)
            .into(),
            rows: self.controllers.iter().map(row).collect(),
            notes: self.method(),
        }
    }

    pub(super) fn method(&self) -> Vec<String> {
        let episodes = self.controllers.first().map_or(0, |entry| entry.episodes.len());
        let method = match self.intervals {
            IntervalMethod::Student => "Student's t",
            IntervalMethod::Bootstrap => "bootstrap",
        };
        let of_sets = if self.over_policies.is_empty() {
            ""
        } else {
            " For several policies, the half-widths over policies and over episodes are added in squares."
        };
        let intervals =
            |unit: &str| format!("Intervals are 95% {method} over {unit}, paired for differences.{of_sets}");
        if !self.tasks.is_empty() {
            return vec![
                format!(
                    "Means over the same {episodes} drawn tasks, with one unseen episode of each, on test data."
                ),
                intervals("tasks"),
                "Score is accuracy less the task's rent on added parameters. The report has each task's."
                    .to_owned(),
            ];
        }
        vec![
            format!(
                "Means over the same {episodes} unseen episodes, on {} test examples.",
                self.test_examples
            ),
            intervals("episodes"),
            format!(
                "Score is accuracy less rent ({}) on added parameters; the host has {}.",
                self.scene.reward.rent, self.host_parameters
            ),
        ]
    }

    /// With a variety, each task's settings, its static score and every other controller's lead over that.
    pub fn by_task(&self) -> Option<Table> {
        let (unchanged, others) = self.controllers.split_first().filter(|_| !self.tasks.is_empty())?;
        let row = |(index, (task, base)): (usize, (&ComparedTask, &EpisodeResult))| {
            let lead = |entry: &ControllerResult| {
                entry
                    .episodes
                    .get(index)
                    .map_or(String::new(), |row| format!("{:+.1}", row.score - base.score))
            };
            let settings = task
                .settings
                .iter()
                .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
            let first = [(index + 1).to_string(), format!("{:.1}", base.score)];
            first
                .into_iter()
                .chain(others.iter().map(lead))
                .chain([settings.collect::<Vec<_>>().join(" ")])
                .collect()
        };
        let leads = others.iter().map(|entry| entry.label());
        Some(Table {
            header: ["Task".to_owned(), Control::Static.to_string()]
                .into_iter()
                .chain(leads)
                .chain(["Settings".to_owned()])
                .collect(),
            rows: self.tasks.iter().zip(&unchanged.episodes).enumerate().map(row).collect(),
            notes: vec![
                "Each task's static score, and the others' leads over it, from one episode each.".to_owned(),
            ],
        })
    }

    /// The leads of each controller that is judged, and then of each set of policies.
    pub(super) fn judged(&self) -> Vec<(String, &BTreeMap<Control, Interval>)> {
        let is_judged = |entry: &&ControllerResult| {
            entry.is_contender()
                || entry.name == Control::Scene
                    && !self.controllers.iter().any(ControllerResult::is_contender)
        };
        let each = self.controllers.iter().filter(is_judged).map(|entry| (entry.label(), &entry.score_over));
        each.chain(self.over_policies.iter().map(|set| (set.label(), &set.score_over))).collect()
    }

    fn leads(&self) -> Option<Table> {
        let judged = self.judged();
        let (_, first) = judged.first()?;
        let rivals: Vec<Control> = first.keys().copied().collect();
        let row = |(label, leads): &(String, &BTreeMap<Control, Interval>)| {
            let lead = |rival| leads.get(rival).map(|lead| format!("{lead:+}")).unwrap_or_default();
            [label.clone()].into_iter().chain(rivals.iter().map(lead)).collect()
        };
        Some(Table {
            header: ["Score over".to_owned()]
                .into_iter()
                .chain(rivals.iter().map(Control::to_string))
                .collect(),
            rows: judged.iter().map(row).collect(),
            notes: Vec::new(),
        })
    }

    fn costs(&self) -> Option<Table> {
        let row = |entry: &ControllerResult| {
            let cost = entry.cost?;
            let beforehand = entry.spent_beforehand.as_ref().map_or("nothing".to_owned(), |spent| {
                format!("{} ({})", spent.multiply_adds.map_or("unknown".to_owned(), abbreviated), spent.what)
            });
            Some(vec![
                format!("cost of {}", entry.label()),
                format!("{:.0}", cost.parameters.mean),
                abbreviated(cost.multiply_adds.mean),
                abbreviated(cost.training_multiply_adds.mean),
                beforehand,
            ])
        };
        let header =
            ["Size and cost", "Parameters", "Multiply-adds", "Training multiply-adds", "Spent beforehand"];
        let method = "Multiply-adds are for one example. Training one network counts three times those for each example that it sees.";
        Some(Table {
            header: header.map(String::from).into(),
            rows: self.controllers.iter().map(row).collect::<Option<_>>()?,
            notes: [method.to_owned()].into_iter().chain(self.verdict.iter().cloned()).collect(),
        })
    }
}

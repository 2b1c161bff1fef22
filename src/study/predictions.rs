//! What a network makes of some examples, for people and for scripts.

use serde_json::{Map, Value, json};

use super::Table;
use crate::data::Origin;
use crate::notes::printable;

pub(crate) struct Predictions {
    pub classes: Vec<String>,
    pub origins: Vec<Origin>,
    /// [examples, classes]
    pub probabilities: Vec<f32>,
}

/// The softmax of each row of `logits`. One that is not finite becomes an even guess.
pub(super) fn probabilities(mut logits: Vec<f32>, classes: usize) -> Vec<f32> {
    for row in logits.chunks_mut(classes.max(1)) {
        if !row.iter().all(|logit| logit.is_finite()) {
            row.fill(0.0);
        }
        let greatest = row[likeliest(row)];
        row.iter_mut().for_each(|logit| *logit = (*logit - greatest).exp());
        let total: f32 = row.iter().sum();
        row.iter_mut().for_each(|share| *share /= total);
    }
    logits
}

/// The first of any that tie.
pub(super) fn likeliest(row: &[f32]) -> usize {
    (0..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best })
}

impl Predictions {
    pub(super) fn rows(&self) -> impl Iterator<Item = (&Origin, &[f32])> {
        self.origins.iter().zip(self.probabilities.chunks(self.classes.len().max(1)))
    }

    fn header(&self) -> Vec<String> {
        let origin = self.origins.first().map_or("file", |origin| origin.cells().0);
        [origin, "class", "probability"].map(String::from).into()
    }

    fn cells(&self, decimals: usize) -> impl Iterator<Item = Vec<String>> {
        self.rows().map(move |(origin, row)| {
            let class = likeliest(row);
            vec![origin.cells().1, self.classes[class].clone(), format!("{:.decimals$}", row[class])]
        })
    }

    pub fn table(&self) -> Table {
        let rows = self.cells(3).map(|cells| cells.iter().map(|cell| printable(cell)).collect());
        Table { header: self.header(), rows: rows.collect(), notes: Vec::new() }
    }

    /// With a column for the true `labels`, if they are known, and then one for each class.
    pub fn csv(&self, labels: Option<&[u32]>) -> String {
        let mut table = Table { header: self.header(), rows: self.cells(6).collect(), notes: Vec::new() };
        if let Some(labels) = labels {
            table.header.push("truth".to_owned());
            let truths = labels.iter().map(|&label| self.classes[label as usize].clone());
            table.rows.iter_mut().zip(truths).for_each(|(row, truth)| row.push(truth));
        }
        table.header.extend(self.classes.iter().map(|class| format!("probability_{class}")));
        for (cells, (_, row)) in table.rows.iter_mut().zip(self.rows()) {
            cells.extend(row.iter().map(|share| format!("{share:.6}")));
        }
        table.csv()
    }

    pub fn json(&self) -> Value {
        // As the shortest decimal that gives the float.
        let number = |share: f32| json!(share.to_string().parse::<f64>().ok());
        let object = |(origin, row): (&Origin, &[f32])| {
            let (mut object, class) = (json!(origin), likeliest(row));
            object["class"] = json!(self.classes[class]);
            object["probability"] = number(row[class]);
            let all: Map<_, _> = self.classes.iter().cloned().zip(row.iter().copied().map(number)).collect();
            object["probabilities"] = all.into();
            object
        };
        self.rows().map(object).collect()
    }
}

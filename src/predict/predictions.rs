//! What a network makes of some examples, for people and for scripts.

use esper_base::json::printable_json;
use esper_data::Origin;
use rayon::prelude::*;
use serde_json::json;

use crate::table::{Table, csv_line};

pub struct Predictions {
    pub classes: Vec<String>,
    pub origins: Vec<Origin>,
    /// [examples, classes]
    pub probabilities: Vec<f32>,
}

/// The softmax of each row of `logits`. One that is not finite becomes NaN throughout.
pub(crate) fn probabilities(mut logits: Vec<f32>, classes: usize) -> Vec<f32> {
    for row in logits.chunks_mut(classes.max(1)) {
        if !row.iter().all(|logit| logit.is_finite()) {
            row.fill(f32::NAN);
        }
        let greatest = row[likeliest(row)];
        row.iter_mut().for_each(|logit| *logit = (*logit - greatest).exp());
        let total: f32 = row.iter().sum();
        row.iter_mut().for_each(|share| *share /= total);
    }
    logits
}

/// The first of any that tie.
pub(crate) fn likeliest(row: &[f32]) -> usize {
    (0..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best })
}

impl Predictions {
    pub(crate) fn rows(&self) -> impl Iterator<Item = (&Origin, &[f32])> {
        self.origins.iter().zip(self.probabilities.chunks(self.classes.len().max(1)))
    }

    fn header(&self) -> Vec<String> {
        let origin = self.origins.first().map_or("file", |origin| origin.cells().0);
        [origin, "class", "probability"].map(String::from).into()
    }

    fn cells(&self, (origin, row): (&Origin, &[f32]), decimals: usize) -> Vec<String> {
        let class = likeliest(row);
        vec![origin.cells().1, self.classes[class].clone(), format!("{:.decimals$}", row[class])]
    }

    pub fn table(&self) -> Table {
        Table {
            header: self.header(),
            rows: self.rows().map(|row| self.cells(row, 3)).collect(),
            notes: Vec::new(),
        }
    }

    /// `text` of each example, with its number.
    fn each(&self, text: impl Fn(usize, (&Origin, &[f32])) -> Vec<u8> + Sync) -> Vec<Vec<u8>> {
        let rows = self.origins.par_iter().zip(self.probabilities.par_chunks(self.classes.len().max(1)));
        rows.enumerate().map(|(index, row)| text(index, row)).collect()
    }

    /// With a column for the truth if that `is_known`, and then one for each class.
    pub fn csv_header(&self, is_known: bool) -> String {
        let of_classes = self.classes.iter().map(|class| format!("probability_{class}"));
        let header = self.header().into_iter().chain(is_known.then(|| "truth".to_owned())).chain(of_classes);
        Table { header: header.collect(), ..Table::default() }.csv()
    }

    pub fn csv_lines(&self, labels: Option<&[u32]>) -> Vec<Vec<u8>> {
        self.each(|index, row| {
            let mut cells = self.cells(row, 6);
            cells.extend(labels.map(|labels| self.classes[labels[index] as usize].clone()));
            let mut line = csv_line(&cells).into_bytes();
            for &share in row.1 {
                // `{:.6}` takes five times as long.
                let millionths = (f64::from(share) * 1e6).round_ties_even() as u32;
                let digit = |power: u32| b'0' + (millionths / 10_u32.pow(power) % 10) as u8;
                line.extend([
                    b',',
                    digit(6),
                    b'.',
                    digit(5),
                    digit(4),
                    digit(3),
                    digit(2),
                    digit(1),
                    digit(0),
                ]);
            }
            line.push(b'\n');
            line
        })
    }

    /// An object for each example, indented as an item of a list.
    pub fn json_objects(&self) -> Vec<Vec<u8>> {
        let names: Vec<String> = self.classes.iter().map(|class| printable_json(&json!(class))).collect();
        self.each(|_, (origin, row)| {
            let (class, origin) = (likeliest(row), printable_json(&json!(origin)).replace('\n', "\n  "));
            let (opening, name) = (origin.trim_end_matches('}').trim_end(), &names[class]);
            let best = serde_json::to_string(&row[class]).unwrap_or_default();
            let mut text = format!("  {opening},\n    \"class\": {name},\n    \"probability\": {best},\n    \"probabilities\": {{").into_bytes();
            for (name, share) in names.iter().zip(row) {
                ["\n      ", name, ": "].iter().for_each(|part| text.extend_from_slice(part.as_bytes()));
                // Writing to memory cannot fail.
                let _ = serde_json::to_writer(&mut text, share);
                text.push(b',');
            }
            text.pop();
            text.extend(b"\n    }\n  }");
            text
        })
    }
}

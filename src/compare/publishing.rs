//! A comparison's tables as files: CSV for scripts and spreadsheets, Markdown and LaTeX for papers.

use std::path::Path;

use esper_base::Result;
use esper_base::notes::{self, printable};

use super::comparison::Comparison;
use super::control::Control;
use super::curves::MeanPoint;
use super::results::ControllerResult;
use crate::run::{is_as_written, is_foreign, write_listed};
use crate::statistics::Interval;
use crate::table::Table;

const FORMATS: [(&str, fn(&Comparison) -> String); 4] = [
    ("compare.csv", Comparison::csv),
    ("curves.csv", Comparison::curves),
    ("compare.md", Comparison::markdown),
    ("compare.tex", Comparison::latex),
];
const MARKDOWN_CREDIT: &str = "<!-- Written by esper-sim compare. -->";
const LATEX_CREDIT: &str = "% Written by esper-sim compare.";

/// Whether someone else has put a file at `path`, or changed ours.
fn is_users(path: &Path) -> Result<bool> {
    Ok(is_foreign(path)? || (path.exists() && is_as_written(path)? == Some(false)))
}

/// The names that are free in `folder`, or hold our own tables.
pub(super) fn own_files(folder: &Path) -> impl Iterator<Item = &'static str> {
    FORMATS.into_iter().map(|(file, _)| file).filter(|file| is_users(&folder.join(file)).is_ok_and(|is| !is))
}

fn latex_text(text: &str) -> String {
    let escaped = |c: char| match c {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{c}"),
        '\\' => "\\textbackslash{}".to_owned(),
        '~' => "\\textasciitilde{}".to_owned(),
        '^' => "\\textasciicircum{}".to_owned(),
        '<' => "\\textless{}".to_owned(),
        '>' => "\\textgreater{}".to_owned(),
        '|' => "\\textbar{}".to_owned(),
        '\n' => " ".to_owned(),
        '/' => "/\\allowbreak{}".to_owned(),
        // Two of these would join into a dash or a quotation mark.
        '-' | '`' | '\'' => format!("{c}{{}}"),
        _ => c.to_string(),
    };
    printable(text).chars().map(escaped).collect()
}

fn markdown_text(text: &str) -> String {
    let escaped = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '~' | '$' => format!("\\{c}"),
        _ => c.to_string(),
    };
    printable(text).chars().map(escaped).collect()
}

impl Comparison {
    /// A script may have kept files of these names beside a comparison, so those stay, and stop nothing.
    pub(super) fn publish(&self, folder: &Path) -> Result<()> {
        for (file, text) in FORMATS {
            let path = folder.join(file);
            if is_users(&path)? {
                notes::warn(format!(
                    "{} is not as esper-sim wrote it, so it is left as it is",
                    path.display()
                ));
            } else {
                write_listed(&path, text(self).as_bytes())?;
            }
        }
        Ok(())
    }

    fn csv(&self) -> String {
        let figures = |entry: &ControllerResult| {
            [
                ("score", Some(entry.score)),
                ("test_accuracy", Some(entry.test_accuracy)),
                ("score_over_static", Some(entry.score_over_static)),
                ("test_loss_over_static", entry.test_loss_over_static),
                ("parameters", Some(self.parameters_of(entry))),
                ("added_parameters", Some(entry.added_parameters)),
                ("multiply_adds", entry.cost.map(|cost| cost.multiply_adds)),
                ("training_multiply_adds", entry.cost.map(|cost| cost.training_multiply_adds)),
            ]
        };
        let row = |entry: &ControllerResult| {
            let cells = |(_, figure): (_, Option<Interval>)| {
                figure.map_or_else(Default::default, |Interval { mean, low, high }| {
                    [mean, low, high].map(|value| value.to_string())
                })
            };
            let names = [
                entry.name.to_string(),
                entry.detail.clone().unwrap_or_default(),
                entry.episodes.len().to_string(),
            ];
            names.into_iter().chain(figures(entry).into_iter().flat_map(cells)).collect()
        };
        let columns = self.controllers.iter().take(1).flat_map(figures);
        let columns = columns.flat_map(|(name, _)| ["", "_low", "_high"].map(|end| format!("{name}{end}")));
        let header =
            ["controller", "detail", "episodes"].map(String::from).into_iter().chain(columns).collect();
        Table { header, rows: self.controllers.iter().map(row).collect(), notes: Vec::new() }.csv()
    }

    fn curves(&self) -> String {
        let rows = self.controllers.iter().flat_map(|entry| {
            entry.curve.iter().map(
                |&MeanPoint { steps, training_multiply_adds, val_accuracy: own, .. }| {
                    let figures = [steps, training_multiply_adds, own.mean, own.low, own.high];
                    let names = [entry.name.to_string(), entry.detail.clone().unwrap_or_default()];
                    names.into_iter().chain(figures.map(|figure| figure.to_string())).collect()
                },
            )
        });
        let header =
            "controller detail steps training_multiply_adds val_accuracy val_accuracy_low val_accuracy_high";
        Table {
            header: header.split(' ').map(String::from).collect(),
            rows: rows.collect(),
            notes: Vec::new(),
        }
        .csv()
    }

    /// Narrow enough for a page. `text` escapes words, and `figure` sets an interval.
    fn for_a_page(&self, text: fn(&str) -> String, figure: fn(String) -> String) -> Table {
        let row = |(label, parameters, [accuracy, score, lead]): (String, Interval, [Interval; 3])| {
            vec![
                text(&label),
                format!("{:.0}", parameters.mean),
                figure(format!("{accuracy}")),
                figure(format!("{score}")),
                figure(format!("{lead:+}")),
            ]
        };
        let each = self.controllers.iter().map(|entry| {
            (
                entry.label(),
                self.parameters_of(entry),
                [entry.test_accuracy, entry.score, entry.score_over_static],
            )
        });
        let sets = self.over_policies.iter().filter_map(|set| {
            Some((
                set.label(),
                set.parameters,
                [set.test_accuracy, set.score, *set.score_over.get(&Control::Static)?],
            ))
        });
        Table {
            header: ["Controller", "Parameters", "Test accuracy (%)", "Score", "Score over static"]
                .map(text)
                .into(),
            rows: each.chain(sets).map(row).collect(),
            notes: self.method().iter().map(|note| text(note)).collect(),
        }
    }

    /// A row for each control. Policies that were trained alike share a column.
    fn leads_for_a_page(&self, text: fn(&str) -> String, figure: fn(String) -> String) -> Option<Table> {
        let is_pooled = |label: &str| {
            let mut pooled = self.over_policies.iter().flat_map(|set| &set.policies);
            pooled.any(|path| label == format!("{} ({path})", Control::Learned))
        };
        let mut judged = self.judged();
        judged.retain(|(label, _)| !is_pooled(label));
        let row = |rival: &Control| {
            let leads =
                judged.iter().map(|(_, leads)| leads.get(rival).map(|lead| figure(format!("{lead:+}"))));
            [text(&rival.to_string())].into_iter().chain(leads.map(Option::unwrap_or_default)).collect()
        };
        Some(Table {
            rows: judged.first()?.1.keys().map(row).collect(),
            header: ["Lead over"]
                .into_iter()
                .chain(judged.iter().map(|(label, _)| &label[..]))
                .map(text)
                .collect(),
            notes: vec![text("Paired differences in score, on the same episodes, with 95% intervals.")],
        })
    }

    fn for_pages(
        &self,
        text: fn(&str) -> String,
        figure: fn(String) -> String,
    ) -> impl Iterator<Item = Table> {
        [self.for_a_page(text, figure)].into_iter().chain(self.leads_for_a_page(text, figure))
    }

    fn markdown(&self) -> String {
        let tables = self.for_pages(markdown_text, |figure| figure).map(|table| format!("\n{table}\n"));
        format!("{MARKDOWN_CREDIT}\n{}", String::from_iter(tables))
    }

    fn latex(&self) -> String {
        let tables = self.for_pages(latex_text, |figure| format!("${}$", figure.replace(" [", "\\ [")));
        format!("{LATEX_CREDIT}\n{}", String::from_iter(tables.map(latex_table)))
    }
}

/// It needs no package. The first column wraps, as a plan's name can be long.
fn latex_table(Table { header, rows, notes }: Table) -> String {
    let line = |cells: &Vec<String>| format!("    \\raggedright {} \\\\\n", cells.join(" & "));
    format!(
        "\\begin{{table}}\n  \\centering\\footnotesize\\setlength{{\\tabcolsep}}{{3pt}}\n  \\caption{{{}}}\n  \
         \\begin{{tabular}}{{p{{0.2\\linewidth}}{}}}\n    \\hline\n{}    \\hline\n{}    \\hline\n  \\end{{tabular}}\n\\end{{table}}\n",
        notes.join(" "),
        "r".repeat(header.len() - 1),
        line(&header),
        rows.iter().map(line).collect::<String>(),
    )
}

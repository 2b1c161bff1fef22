//! Giving a table's columns their features. Only the training part decides how.

use esper_base::notes::{self, some_of};
use esper_base::{Result, Shape, Stop, refuse};
use rayon::prelude::*;

use super::column::{Column, Kind};
use super::{curves, giveaways};
use crate::transposition::columns_of;
use crate::{Dataset, Encoding, Part, Reader, Source};

/// The rest of a column's categories, which are the rarest, get no feature.
pub const MAX_CATEGORIES: usize = 256;
/// A day, a week and a year.
const CYCLES: [f64; 3] = [1.0, 7.0, 365.2425];
/// Float32 will do unless its rounding moves a feature by this much.
const ROUNDING: f32 = 0.005;
/// The training rows that a quantity's curves are fitted to.
const SAMPLE: usize = 50_000;
/// The columns that are described one by one.
const LISTED: usize = 100;

/// Keeps the categories that `least` of the first `trained` rows have, and numbers them anew. Any other is -1.
fn fit_categories(column: &mut Column, values: &mut [f64], trained: usize, least: usize) {
    let all = column.categories.take().unwrap_or_default();
    let mut counts = vec![0_usize; all.len()];
    values[..trained].iter().filter(|value| !value.is_nan()).for_each(|&code| counts[code as usize] += 1);
    let mut kept: Vec<usize> =
        (0..all.len()).filter(|&code| counts[code] >= least && counts[code] < trained).collect();
    kept.sort_by_key(|&code| std::cmp::Reverse(counts[code]));
    kept.truncate(MAX_CATEGORIES);
    kept.sort_unstable();
    let mut codes = vec![-1.0; all.len()];
    (0..).zip(&kept).for_each(|(new, &old)| codes[old] = f64::from(new));
    values.iter_mut().filter(|value| !value.is_nan()).for_each(|code| *code = codes[*code as usize]);
    let covered: usize = kept.iter().map(|&code| counts[code]).sum();
    column.coverage = (100.0 * covered as f64 / counts.iter().sum::<usize>().max(1) as f64).round() / 100.0;
    // pandas reads these as blanks, so a blank in a new row is likely one of them.
    let is_lost = |&code: &usize| !column.flags_blanks && ["NA", "None"].contains(&&all[code][..]);
    column.fill = kept.iter().position(is_lost).map_or(-1.0, |code| code as f64);
    column.categories = Some(kept.into_iter().map(|code| all[code].clone()).collect());
}

/// Without `most_steps`, not even 0, it is passed on as it is.
fn fit_quantity(column: &mut Column, values: &[f64], labels: &[u32], most_steps: Option<usize>) {
    let mut sorted: Vec<(f64, u32)> = values
        .iter()
        .copied()
        .zip(labels.iter().copied())
        .filter(|(value, _)| !value.is_nan())
        .take(SAMPLE)
        .collect();
    sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let is_constant = sorted.first().map(|pair| pair.0) == sorted.last().map(|pair| pair.0);
    column.curves = most_steps.map_or(is_constant.then(Vec::new), |most| Some(curves::fitted(&sorted, most)));
    let (Some(first), Some(last)) = (sorted.first(), sorted.last()) else { return };
    column.fill = curves::median(&sorted);
    if column.kind == Kind::Time && most_steps.is_some() {
        let is_seen = |period: f64| {
            let phase = |days: f64| ((days - first.0) % period / period * 100.0).round() % 100.0;
            let is_clock = period == 1.0 && (0.0..1.0).contains(&first.0) && last.0 < 1.0;
            (is_clock || last.0 - first.0 >= 1.5 * period)
                && sorted.iter().any(|&(days, _)| phase(days) != 0.0)
        };
        column.cycles = CYCLES.into_iter().filter(|&period| is_seen(period)).collect();
    }
    let is_lost = |value: f64| {
        let rounded = f64::from(value as f32);
        rounded != value
            && column
                .encode(value)
                .zip(column.encode(rounded))
                .any(|(a, b)| !(0.0..ROUNDING).contains(&(a - b).abs()))
    };
    let corners = column.curves.iter().flatten().flatten().map(|corner| corner[0]);
    let has_narrow_step = column
        .curves
        .iter()
        .flatten()
        .any(|curve| curve.windows(2).any(|pair| pair[0][0] as f32 == pair[1][0] as f32));
    column.needs_float64 = most_steps.is_some()
        && (has_narrow_step
            || corners.clone().any(|corner| !(corner as f32).is_finite())
            || corners
                .chain(sorted.iter().step_by(sorted.len().div_ceil(1_000)).map(|pair| pair.0))
                .any(is_lost));
}

/// Turns each example's value for each column into features.
pub fn encode(data: &mut Dataset, reader: &Reader) -> Result<()> {
    let Reader { settings, encoding, budget, stop, .. } = *reader;
    let labels = data.parts.each_ref().map(|part| &part.labels[..]).concat();
    let values = columns_of(&data.parts.each_ref().map(|part| &part.inputs[..]), data.columns.len(), 8);
    data.parts.iter_mut().for_each(|part| part.inputs = Vec::new());
    let (trained, is_table) = (data.part(Part::Train).len(), matches!(settings.source, Source::Table { .. }));
    let fit = |(mut column, mut values): (Column, Vec<f64>)| {
        stop.check()?;
        let is_plain = match encoding {
            Encoding::Stored(_) => return Ok((column, values)),
            other => other == Encoding::Plain,
        };
        let blanks = values[..trained].iter().filter(|value| value.is_nan()).count();
        column.flags_blanks = !is_plain && (1..trained).contains(&blanks);
        match column.kind {
            // One row's category could be its owner's name, and teaches nothing.
            Kind::Category => fit_categories(&mut column, &mut values, trained, if is_plain { 1 } else { 2 }),
            _ => fit_quantity(
                &mut column,
                &values[..trained],
                &labels,
                (!is_plain).then_some(settings.steps.unwrap_or(0)),
            ),
        }
        // An array's columns go by their places, so none is left out.
        if !is_table && column.features().count() == 0 {
            column.curves = (!is_plain).then(|| vec![vec![[0.0, 0.0], [1.0, 0.0]]]);
        }
        Ok((column, values))
    };
    let fitted: Vec<_> =
        std::mem::take(&mut data.columns).into_par_iter().zip(values).map(fit).collect::<Result<_>>()?;
    let (fitted, unused): (Vec<_>, Vec<_>) =
        fitted.into_iter().partition(|(column, _)| column.features().count() > 0);
    if !unused.is_empty() {
        let names = some_of(unused.iter().map(|(column, _)| format!("`{}`", column.name)));
        notes::warn(format!("leaving out the column {names}, which tells no training rows apart"));
    }
    if fitted.is_empty() {
        refuse!("data.source: no column is left to learn from");
    }
    if is_table {
        describe(&fitted);
    }
    let (columns, values): (Vec<Column>, Vec<Vec<f64>>) = fitted.into_iter().unzip();
    let gives_away = |(column, values): (&Column, &Vec<f64>)| {
        giveaways::gives_away(values, column.kind != Kind::Category, &labels, trained)
            .then(|| column.name.clone())
    };
    data.giveaways = columns.par_iter().zip(&values).filter_map(gives_away).collect();
    giveaways::warning(&data.giveaways).into_iter().for_each(notes::warn);

    let (width, mut first) = (Column::width(&columns), 0);
    budget
        .check(&[("the table's features (data.source.ignore)", 8.0 * width as f64 * labels.len() as f64)])?;
    for part in &mut data.parts {
        let rows = first..first + part.len();
        (part.inputs, first) = (features(&columns, &values, rows.clone(), stop)?, rows.end);
    }
    let tested = labels.len() - data.part(Part::Test).len()..labels.len();
    data.test_cells = tested.flat_map(|row| values.iter().map(move |column| column[row])).collect();
    (data.shape, data.mean, data.deviation) = (Shape::vector(width), vec![0.0; width], vec![1.0; width]);
    data.columns = columns;
    Ok(())
}

/// The features of these `rows`, as a data set holds them.
pub fn features(
    columns: &[Column],
    values: &[Vec<f64>],
    rows: std::ops::Range<usize>,
    stop: &Stop,
) -> Result<Vec<u8>> {
    // In blocks of rows, so that a wide table's columns are each read in runs.
    const BLOCK: usize = 64;
    let width = Column::width(columns);
    let mut inputs = vec![0; 4 * width * rows.len()];
    inputs.par_chunks_mut(4 * width * BLOCK).zip(rows.into_par_iter().step_by(BLOCK)).try_for_each(
        |(block, first)| {
            let mut start = 0;
            for (column, values) in columns.iter().zip(values) {
                for (row, &value) in block.as_chunks_mut().0.chunks_mut(width).zip(&values[first..]) {
                    row[start..]
                        .iter_mut()
                        .zip(column.encode(value))
                        .for_each(|(place, feature)| *place = feature.to_le_bytes());
                }
                start += column.features().count();
            }
            stop.check()
        },
    )?;
    Ok(inputs)
}

/// Prints each column with its type.
fn describe(columns: &[(Column, Vec<f64>)]) {
    let line = |(column, values): &(Column, Vec<f64>)| {
        let count = |is_counted: fn(f64) -> bool| values.iter().filter(|&&value| is_counted(value)).count();
        let mut words = vec![match (column.kind, &column.categories) {
            (_, Some(names)) => {
                let first =
                    names.iter().take(5).map(|name| format!("{name:.30}")).collect::<Vec<_>>().join(", ");
                format!(
                    "categories ({first}{})",
                    if names.len() > 5 { format!(" and {} more", names.len() - 5) } else { String::new() }
                )
            }
            (Kind::Time, _) => "dates or times".to_owned(),
            (Kind::Truth, _) => "true or false".to_owned(),
            _ => "numbers".to_owned(),
        }];
        words.extend(column.unit.as_ref().map(|unit| format!("in {unit}")));
        words
            .extend((column.decimal == Some(super::DecimalMark::Comma)).then(|| "decimal commas".to_owned()));
        words.extend(
            column.day_first.map(|day_first| if day_first { "day first" } else { "month first" }.to_owned()),
        );
        let rare = if column.kind == Kind::Category { count(|code| code < 0.0) } else { 0 };
        for (count, what) in [(count(f64::is_nan), "blank"), (rare, "too rare to learn from")] {
            words.extend((count > 0).then(|| format!("{count} {what}")));
        }
        format!("\n  {}: {}", column.name.replace('\n', " "), words.join(", "))
    };
    let (listed, rest) = columns.split_at(columns.len().min(LISTED));
    let mut text: String = listed.iter().map(line).collect();
    if !rest.is_empty() {
        let count = |kinds: &[Kind]| rest.iter().filter(|(column, _)| kinds.contains(&column.kind)).count();
        let [numbers, times, categories] =
            [&[Kind::Number, Kind::Truth][..], &[Kind::Time], &[Kind::Category]].map(count);
        text +=
            &format!("\n  and {numbers} more of numbers, {times} of times and {categories} of categories");
    }
    notes::inform(format!("the columns are read as:{text}"));
}

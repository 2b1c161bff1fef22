//! The kinds of chart, as inline SVG.

use std::ops::Range;

use esper_base::{Error, Result};
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use serde::Serialize;

use crate::statistics::Interval;

/// Okabe and Ito's palette and two of Tol's colours, which readers with any common colour blindness can tell apart.
pub(super) const PALETTE: [RGBColor; 10] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(240, 228, 66),
    RGBColor(0, 0, 0),
    RGBColor(136, 34, 85),
    RGBColor(153, 153, 51),
];
pub(super) const FONT: (&str, u32) = ("sans-serif", 15);
const SIZE: (u32, u32) = (420, 270);
/// The most points in a line. Longer ones are averaged down, which also bounds the page's size.
const MAX_POINTS: usize = 500;
const BAND_OPACITY: f64 = 0.16;
const DOT: i32 = 4;
const GREY: RGBColor = RGBColor(90, 90, 90);

pub(super) type Point = (f64, f64);
pub(super) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(super) type Drawn<T = ()> = std::result::Result<T, DrawingAreaErrorKind<std::io::Error>>;
type Plane<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

#[derive(Debug, Serialize)]
pub(super) struct Figure {
    title: String,
    /// plotters has escaped the text in it.
    svg: String,
    /// Names and CSS colours.
    legend: Vec<(String, String)>,
    /// The page's name for how it is laid out, if not as the others.
    class: &'static str,
}

impl Figure {
    pub fn of_class(self, class: &'static str) -> Self {
        Self { class, ..self }
    }

    pub fn draw(
        title: &str,
        size: (u32, u32),
        legend: Vec<(String, RGBColor)>,
        draw: impl FnOnce(&Area) -> Drawn,
    ) -> Result<Self> {
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        draw(&area)
            .and_then(|()| area.present())
            .map_err(|cause| Error::Failure(format!("cannot draw {title}: {cause}")))?;
        drop(area);
        let css = |(name, RGBColor(red, green, blue))| (name, format!("#{red:02x}{green:02x}{blue:02x}"));
        Ok(Self { title: title.to_owned(), svg, legend: legend.into_iter().map(css).collect(), class: "" })
    }
}

pub(super) struct Series {
    pub name: String,
    pub colour: RGBColor,
    pub points: Vec<Point>,
    /// The widest first.
    pub bands: Vec<Band>,
    /// What an unchanged host would get.
    pub unchanged: Option<f64>,
}

/// The area between two lines.
pub(super) struct Band {
    pub name: &'static str,
    pub edges: [Vec<Point>; 2],
}

impl Series {
    pub fn new(name: impl Into<String>, index: usize, points: Vec<Point>) -> Self {
        Self {
            name: name.into(),
            colour: PALETTE[index % PALETTE.len()],
            points,
            bands: Vec::new(),
            unchanged: None,
        }
    }
}

/// A range that holds `values` with a little room.
pub(super) fn span(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) =
        values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let room = if high > low { 0.04 * (high - low) } else { (0.1 * low.abs()).max(0.5) };
    if low > high { 0.0..1.0 } else { low - room..high + room }
}

/// A tick's label, without trailing zeros.
pub(super) fn tick(value: &f64) -> String {
    let text = if value.abs() >= 1e6 {
        format!("{value:.1e}")
    } else if value.abs() >= 1e4 {
        format!("{}k", value.round() / 1e3)
    } else {
        format!("{}", (value * 1e6).round() / 1e6 + 0.0)
    };
    text.replace('-', "\u{2212}")
}

/// The label of a tick on an axis that counts.
pub(super) fn whole_tick(value: &f64) -> String {
    if value.fract() == 0.0 { tick(value) } else { String::new() }
}

/// The means of runs of `points`, so that at most `most` remain.
pub(super) fn averaged(points: &[Point], most: usize) -> Vec<Point> {
    let mean = |run: &[Point]| {
        run.iter().fold((0.0, 0.0), |(x, y), point| {
            (x + point.0 / run.len() as f64, y + point.1 / run.len() as f64)
        })
    };
    points.chunks(points.len().div_ceil(most).max(1)).map(mean).collect()
}

/// Axes that hold `points`, labelled `(x, y)`.
fn plane<'a, 'b>(
    area: &'a Area<'b>,
    labels: (&str, &str),
    points: impl Iterator<Item = Point> + Clone,
) -> Drawn<Plane<'a, 'b>> {
    let (across, up) = (span(points.clone().map(|point| point.0)), span(points.map(|point| point.1)));
    let mut chart = ChartBuilder::on(area)
        .margin(10)
        .x_label_area_size(38)
        .y_label_area_size(56)
        .build_cartesian_2d(across, up)?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(labels.0)
        .y_desc(labels.1)
        .x_labels(7)
        .y_labels(7)
        .x_label_formatter(&whole_tick)
        .y_label_formatter(&tick);
    mesh.label_style(FONT).max_light_lines(0).bold_line_style(BLACK.mix(0.08)).draw()?;
    Ok(chart)
}

fn legend(series: &[Series]) -> Vec<(String, RGBColor)> {
    series
        .iter()
        .filter(|series| !series.name.is_empty())
        .map(|series| (series.name.clone(), series.colour))
        .collect()
}

/// `colour` on white, as it shows through this many bands.
fn tinted(RGBColor(red, green, blue): RGBColor, bands: i32) -> RGBColor {
    let tint =
        |value: u8| (f64::from(value) + f64::from(255 - value) * (1.0 - BAND_OPACITY).powi(bands)) as u8;
    RGBColor(tint(red), tint(green), tint(blue))
}

/// Lines with their bands and static levels, and a cross at the top for each of the `anomalous` rounds.
pub(super) fn lines(
    title: &str,
    labels: (&str, &str),
    series: &[Series],
    anomalous: &[f64],
) -> Result<Figure> {
    let (mut legend, is_alone) = (legend(series), series.len() == 1);
    if let Some(first) = series.iter().find(|series| !series.bands.is_empty()) {
        let colour = if is_alone { first.colour } else { GREY };
        legend.extend(
            (1..).zip(&first.bands).map(|(depth, band)| (band.name.to_owned(), tinted(colour, depth))),
        );
    }
    legend.extend(series.iter().find_map(|series| series.unchanged).map(|level| {
        (if is_alone { format!("static (dashed): {level:.1}") } else { "static (dashed)".to_owned() }, GREY)
    }));
    legend.extend((!anomalous.is_empty()).then(|| ("\u{d7} anomaly".to_owned(), RED)));
    let lines: Vec<_> = series.iter().map(|series| averaged(&series.points, MAX_POINTS)).collect();
    let outline = |band: &Band| {
        let [low, high] = band.edges.each_ref().map(|edge| averaged(edge, MAX_POINTS / 2));
        low.into_iter().chain(high.into_iter().rev()).collect::<Vec<_>>()
    };
    let outlines: Vec<_> = series
        .iter()
        .flat_map(|series| series.bands.iter().map(|band| (outline(band), series.colour)))
        .collect();
    Figure::draw(title, SIZE, legend, |area| {
        let levels = series.iter().filter_map(|series| Some((series.points.first()?.0, series.unchanged?)));
        let points = lines.iter().chain(outlines.iter().map(|(outline, _)| outline)).flatten().copied();
        let mut chart = plane(area, labels, points.chain(levels))?;
        for (outline, colour) in &outlines {
            chart.draw_series([Polygon::new(outline.clone(), colour.mix(BAND_OPACITY))])?;
        }
        for (level, colour) in series.iter().filter_map(|series| Some((series.unchanged?, series.colour))) {
            let ends = [chart.x_range().start, chart.x_range().end].map(|round| (round, level));
            let colour = if is_alone { GREY } else { colour };
            chart.draw_series(DashedLineSeries::new(ends, 7, 5, colour.stroke_width(2)))?;
        }
        for (line, series) in lines.iter().zip(series) {
            let dot = if line.len() < 10 { 3 } else { 0 };
            chart.draw_series(
                LineSeries::new(line.clone(), series.colour.filled().stroke_width(2)).point_size(dot),
            )?;
        }
        let (top, shown) =
            (chart.y_range().end, anomalous.iter().step_by(anomalous.len().div_ceil(MAX_POINTS / 2).max(1)));
        chart.draw_series(shown.map(|&round| Cross::new((round, top), 3, RED))).map(drop)
    })
}

/// A named dot for each pair of means, with a bar along each axis for its interval. One that would hide an earlier
/// dot is a ring around it.
pub(super) fn crosses(
    title: &str,
    labels: (&str, &str),
    crosses: &[(String, [Interval; 2])],
) -> Result<Figure> {
    let bars = |(index, (name, [across, up])): (usize, &(String, [Interval; 2]))| {
        let ends =
            [(across.low, up.mean), (across.high, up.mean), (across.mean, up.low), (across.mean, up.high)];
        Series::new(name, index, [(across.mean, up.mean)].into_iter().chain(ends).collect())
    };
    let series: Vec<_> = crosses.iter().enumerate().map(bars).collect();
    Figure::draw(title, SIZE, legend(&series), |area| {
        let mut chart = plane(area, labels, series.iter().flat_map(|series| series.points.iter().copied()))?;
        for Series { colour, points, .. } in series.iter().rev() {
            chart.draw_series(
                points[1..].chunks(2).map(|bar| PathElement::new(bar, colour.stroke_width(2))),
            )?;
        }
        let mut drawn: Vec<((i32, i32), i32)> = Vec::new();
        for Series { colour, points, .. } in &series {
            let (x, y) = chart.backend_coord(&points[0]);
            let distance =
                |(left, top): (i32, i32)| f64::from(x - left).hypot(f64::from(y - top)).ceil() as i32;
            let hidden = drawn.iter().filter(|&&(centre, _)| distance(centre) < 2 * DOT);
            let (radius, style) = match hidden.map(|&(centre, radius)| distance(centre) + radius).max() {
                Some(covered) => (covered + 3, colour.stroke_width(2)),
                None => (DOT, colour.filled()),
            };
            chart.draw_series([Circle::new(points[0], radius, style)])?;
            drawn.push(((x, y), radius));
        }
        Ok(())
    })
}

/// Percentages with their intervals, beside the line on which they would equal their places.
pub(super) fn against_diagonal(
    title: &str,
    labels: (&str, &str),
    points: &[(f64, Interval)],
) -> Result<Figure> {
    let diagonal = [(0.0, 0.0), (100.0, 100.0)];
    Figure::draw(title, SIZE, Vec::new(), |area| {
        let mut chart = plane(area, labels, diagonal.into_iter())?;
        chart.draw_series(DashedLineSeries::new(diagonal, 7, 5, GREY.stroke_width(1)))?;
        for &(place, Interval { mean, low, high }) in points {
            chart
                .draw_series([PathElement::new([(place, low), (place, high)], PALETTE[0].stroke_width(2))])?;
            chart.draw_series([Circle::new((place, mean), 4, PALETTE[0].filled())])?;
        }
        Ok(())
    })
}

/// A dot for each point, and a ring at each series' mean.
pub(super) fn scatter(title: &str, labels: (&str, &str), series: &[Series]) -> Result<Figure> {
    Figure::draw(title, SIZE, legend(series), |area| {
        let mut chart = plane(area, labels, series.iter().flat_map(|series| series.points.iter().copied()))?;
        for Series { colour, points, .. } in series {
            chart.draw_series(
                points.iter().take(MAX_POINTS).map(|&point| Circle::new(point, 2, colour.mix(0.4).filled())),
            )?;
            chart.draw_series(
                averaged(points, 1).into_iter().map(|mean| Circle::new(mean, 7, colour.stroke_width(3))),
            )?;
        }
        Ok(())
    })
}

/// A dot for each point. Later series get larger ones.
pub(super) fn dots(title: &str, labels: (&str, &str), series: &[Series]) -> Result<Figure> {
    Figure::draw(title, SIZE, legend(series), |area| {
        let mut chart = plane(area, labels, series.iter().flat_map(|series| series.points.iter().copied()))?;
        for (Series { colour, points, .. }, radius) in series.iter().zip(2..) {
            chart.draw_series(
                points.iter().map(|&point| Circle::new(point, radius, colour.mix(0.7).filled())),
            )?;
        }
        Ok(())
    })
}

/// A named row for each value: its interval, or a bar from 0 if `bars`.
pub(super) fn rows(title: &str, unit: &str, rows: &[(String, Interval)], bars: bool) -> Result<Figure> {
    Figure::draw(title, (SIZE.0, SIZE.1.max(60 + 18 * rows.len() as u32)), Vec::new(), |area| {
        let across = span(rows.iter().flat_map(|(_, row)| [row.low, row.high]).chain(bars.then_some(0.0)));
        let mut builder = ChartBuilder::on(area);
        let mut chart = builder
            .margin(10)
            .x_label_area_size(38)
            .y_label_area_size(150)
            .build_cartesian_2d(across, 0.5..rows.len() as f64 + 0.5)?;
        let name = |height: &f64| {
            let row = rows
                .len()
                .checked_sub(*height as usize)
                .and_then(|index| rows.get(index))
                .filter(|_| height.fract() == 0.0);
            row.map_or(String::new(), |(name, _)| shortened(name))
        };
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(unit)
            .x_labels(6)
            .y_labels(rows.len() + 1)
            .x_label_formatter(&tick)
            .y_label_formatter(&name)
            .disable_y_mesh();
        mesh.label_style(FONT).max_light_lines(0).bold_line_style(BLACK.mix(0.08)).draw()?;
        for (index, &(_, Interval { mean, low, high })) in rows.iter().enumerate() {
            let (y, colour) =
                ((rows.len() - index) as f64, PALETTE[if bars { 0 } else { index % PALETTE.len() }]);
            if bars {
                chart.draw_series([Rectangle::new([(0.0, y - 0.35), (mean, y + 0.35)], colour.filled())])?;
            } else {
                chart.draw_series([PathElement::new([(low, y), (high, y)], colour.stroke_width(3))])?;
                chart.draw_series([Circle::new((mean, y), 4, colour.filled())])?;
            }
        }
        Ok(())
    })
}

/// Keeps both ends of a long name, as paths differ at their end.
fn shortened(name: &str) -> String {
    match &name.chars().collect::<Vec<_>>()[..] {
        long if long.len() > 21 => {
            long[..9].iter().chain(&['\u{2026}']).chain(&long[long.len() - 11..]).collect()
        }
        _ => name.to_owned(),
    }
}

//! One episode: the accuracy curve above a timeline of each slot.

use esper_base::Result;
use plotters::prelude::*;

use super::charts::{Area, Drawn, FONT, Figure, PALETTE, span, tick, whole_tick};
use crate::lifecycle::SeedStage;
use crate::run::reading::{EpisodeRecord, SeedLife};

/// The page shows the one that suits its width.
const WIDTHS: [(&str, u32); 2] = [("for-wide", 1_200), ("for-narrow", 460)];
const CURVE_HEIGHT: u32 = 190;
const SLOT_HEIGHT: u32 = 92;
const AXIS_HEIGHT: u32 = 38;
const MARGIN: u32 = 54;
const CONTRIBUTION: RGBColor = RGBColor(150, 50, 0);

/// The stages that are shown, with their colours. The three of a cool-down share one.
const STAGES: [(&str, SeedStage, RGBColor); 6] = [
    ("Germinated", SeedStage::Germinated, RGBColor(248, 242, 165)),
    ("Training", SeedStage::Training, RGBColor(243, 200, 110)),
    ("Blending", SeedStage::Blending, RGBColor(175, 219, 245)),
    ("Holding", SeedStage::Holding, RGBColor(222, 170, 199)),
    ("Fossilized", SeedStage::Fossilized, RGBColor(95, 194, 167)),
    ("cooling down", SeedStage::Pruned, RGBColor(215, 215, 215)),
];

/// One for each width of page; none if the events hold no accuracies.
pub(super) fn figures(title: &str, episode: &EpisodeRecord, slots: &[String]) -> Result<Vec<Figure>> {
    let Some(&(epochs, _)) = episode.accuracy.last() else { return Ok(Vec::new()) };
    // Slots that never held a seed are worth their room only beside one that did.
    let slots = if episode.seeds.is_empty() { &[] } else { slots };
    let at = |(class, width)| Ok(figure(title, (episode, epochs), slots, width)?.of_class(class));
    WIDTHS.into_iter().map(at).collect()
}

fn figure(
    title: &str,
    (episode, epochs): (&EpisodeRecord, f64),
    slots: &[String],
    width: u32,
) -> Result<Figure> {
    let accuracy = &episode.accuracy;
    let mut legend: Vec<_> = STAGES.iter().map(|&(name, _, colour)| (name.to_owned(), colour)).collect();
    legend.extend([
        ("alpha (line, left axis)".to_owned(), BLACK),
        ("contribution (dots, right axis)".to_owned(), CONTRIBUTION),
    ]);
    legend.retain(|_| !slots.is_empty());
    let height = CURVE_HEIGHT + SLOT_HEIGHT * slots.len() as u32 + AXIS_HEIGHT;
    Figure::draw(title, (width, height), legend, |area| {
        let cuts: Vec<u32> = (0..slots.len() as u32).map(|slot| CURVE_HEIGHT + slot * SLOT_HEIGHT).collect();
        let areas = area.split_by_breakpoints::<u32, u32, _, _>([], cuts);
        let axis = |index: usize| if index == slots.len() { AXIS_HEIGHT } else { 0 };
        let mut builder = ChartBuilder::on(&areas[0]);
        builder.margin(6).y_label_area_size(MARGIN).margin_right(6 + MARGIN).x_label_area_size(axis(0));
        let mut chart =
            builder.build_cartesian_2d(0.5..epochs + 0.5, span(accuracy.iter().map(|point| point.1)))?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("epoch")
            .y_desc("validation accuracy (%)")
            .y_labels(6)
            .x_label_formatter(&whole_tick)
            .y_label_formatter(&tick);
        mesh.label_style(FONT).max_light_lines(0).bold_line_style(BLACK.mix(0.08)).draw()?;
        chart.draw_series(LineSeries::new(accuracy.clone(), PALETTE[0].stroke_width(2)))?;
        let rollbacks = episode.actions.iter().filter(|action| action.op.is_none());
        let rollbacks = rollbacks.filter_map(|action| accuracy.get(action.epoch.checked_sub(1)?));
        chart.draw_series(rollbacks.map(|&point| Text::new("\u{d7} rollback", point, FONT)))?;
        slots.iter().enumerate().try_for_each(|(slot, name)| {
            let own: Vec<_> = episode.seeds.iter().filter(|seed| seed.slot == slot).collect();
            draw_slot(&areas[slot + 1], name, &own, epochs, axis(slot + 1))
        })
    })
}

fn draw_slot(area: &Area, name: &str, seeds: &[&SeedLife], epochs: f64, axis: u32) -> Drawn {
    let contribution = Vec::from_iter(seeds.iter().flat_map(|seed| &seed.contribution).copied());
    let mut builder = ChartBuilder::on(area);
    builder.margin(6).y_label_area_size(MARGIN).right_y_label_area_size(MARGIN).x_label_area_size(axis);
    let (across, worth) =
        (0.5..epochs + 0.5, span(contribution.iter().map(|point| point.1).chain([0.0, 1.0])));
    let mut chart =
        builder.build_cartesian_2d(across.clone(), -0.05..1.35)?.set_secondary_coord(across, worth);
    let mut mesh = chart.configure_mesh();
    mesh.disable_mesh()
        .x_desc("epoch")
        .y_desc(name)
        .y_labels(3)
        .x_label_formatter(&whole_tick)
        .y_label_formatter(&tick)
        .label_style(FONT)
        .draw()?;
    chart
        .configure_secondary_axes()
        .y_desc("points")
        .y_labels(3)
        .y_label_formatter(&tick)
        .label_style(FONT)
        .axis_desc_style(FONT)
        .draw()?;

    // A change in epoch t first shows in epoch t + 1.
    let changes: Vec<_> = seeds
        .iter()
        .flat_map(|seed| {
            seed.stages.iter().map(|&(epoch, stage)| (epoch as f64 + 0.5, stage, &seed.blueprint))
        })
        .collect();
    for (index, &(from, stage, _)) in changes.iter().enumerate() {
        let until = changes.get(index + 1).map_or(epochs + 0.5, |next| next.0);
        let colour = STAGES.iter().find(|(_, shown, _)| *shown == stage.min(SeedStage::Pruned));
        chart.draw_series(
            colour.map(|(_, _, colour)| Rectangle::new([(from, -0.05), (until, 1.35)], colour.filled())),
        )?;
    }
    let sown = changes.iter().filter(|change| change.1 == SeedStage::Germinated);
    chart.draw_series(
        sown.map(|&(from, _, blueprint)| Text::new(format!(" {blueprint}"), (from, 1.3), FONT)),
    )?;
    for seed in seeds {
        chart.draw_series(LineSeries::new(seed.alpha.iter().copied(), BLACK.stroke_width(2)))?;
    }
    chart
        .draw_secondary_series(
            contribution.into_iter().map(|point| Circle::new(point, 3, CONTRIBUTION.filled())),
        )
        .map(drop)
}

//! What the views share. ratatui leaves control codes out of all text, so users' names need no escaping here.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use indicatif::HumanDuration;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Axis, Block, Borders, Chart, Dataset, GraphType, Widget};

use crate::lifecycle::SeedStage;
use crate::run::Status;

/// A run is taken for silent once it has written nothing for both of these.
const SILENT_SECONDS: f64 = 120.0;
const SILENT_ROUNDS: f64 = 3.0;

/// A place in a list, and the part of the list that is on show.
#[derive(Debug, Default)]
pub(super) struct Cursor {
    pub selected: usize,
    shown: Range<usize>,
}

impl Cursor {
    pub fn press(&mut self, key: KeyCode) {
        let page = self.shown.len().max(1);
        self.selected = match key {
            KeyCode::Up | KeyCode::Char('k') => self.selected.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.selected.saturating_add(1),
            KeyCode::PageUp => self.selected.saturating_sub(page),
            KeyCode::PageDown => self.selected.saturating_add(page),
            KeyCode::Home => 0,
            KeyCode::End => usize::MAX,
            _ => self.selected,
        };
    }

    /// Those of `count` items that fit in `room`, the selected one among them.
    pub fn window(&mut self, count: usize, room: u16) -> Range<usize> {
        let room = usize::from(room).min(count);
        self.selected = self.selected.min(count.saturating_sub(1));
        let first = self
            .shown
            .start
            .max((self.selected + 1).saturating_sub(room))
            .min(self.selected)
            .min(count - room);
        self.shown = first..first + room;
        self.shown.clone()
    }

    /// The same for a list that only scrolls: the selected item is the first.
    pub fn scrolled(&mut self, count: usize, room: u16) -> Range<usize> {
        let room = usize::from(room).min(count);
        self.selected = self.selected.min(count - room);
        self.shown = self.selected..self.selected + room;
        self.shown.clone()
    }
}

/// As ` (3-9 of 16)`, if only a part is shown.
pub(super) fn part(shown: &Range<usize>, count: usize) -> String {
    if shown.len() < count {
        format!(" ({}-{} of {count})", shown.start + 1, shown.end)
    } else {
        String::new()
    }
}

/// Draws a titled rule, and returns the room beneath it.
pub(super) fn panel(title: impl Into<String>, area: Rect, buffer: &mut Buffer) -> Rect {
    let title = Span::from(title.into() + " ").bold().not_dim();
    let block = Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title);
    let inner = block.inner(area);
    block.render(area, buffer);
    inner
}

pub(super) fn duration(seconds: f64) -> String {
    // Past a century, the formatter would overflow.
    Duration::try_from_secs_f64(seconds.min(3e9))
        .map_or("?".to_owned(), |time| HumanDuration(time).to_string())
}

pub(super) fn decimal(value: Option<impl Into<f64>>) -> String {
    value.map_or(String::new(), |value| format!("{:.1}", value.into()))
}

/// Whether a run that says it is running has written nothing for so long that it may have been killed.
pub(super) fn is_silent(silence: Duration, round_seconds: Option<f64>) -> bool {
    silence.as_secs_f64() > SILENT_SECONDS.max(SILENT_ROUNDS * round_seconds.unwrap_or(0.0))
}

pub(super) fn status(status: Status, silence: Duration, round_seconds: Option<f64>) -> Span<'static> {
    match status {
        Status::Running if is_silent(silence, round_seconds) => {
            format!("silent for {}", duration(silence.as_secs_f64())).yellow()
        }
        Status::Running => status.to_string().cyan(),
        Status::Finished => status.to_string().green(),
        Status::Interrupted => status.to_string().yellow(),
        Status::Failed => status.to_string().red(),
    }
}

/// Two lines: the status and the folder, and a bar that is `share` full beside `progress`. Returns the room beneath.
pub(super) fn heading(
    status: Span,
    folder: &Path,
    (share, progress): (f64, Line),
    area: Rect,
    buffer: &mut Buffer,
) -> Rect {
    let [title, second, rest] =
        Layout::vertical([Constraint::Length(1), Constraint::Length(1), Constraint::Fill(1)]).areas(area);
    let name = folder.display().to_string();
    // Paths differ at their end.
    let excess = (name.chars().count() + status.width() + 2).saturating_sub(usize::from(area.width));
    let name =
        if excess > 0 { format!("…{}", name.chars().skip(excess + 1).collect::<String>()) } else { name };
    Line::from_iter([name.bold(), "  ".into(), status]).render(title, buffer);
    let room = usize::from(area.width).saturating_sub(progress.width() + 1).min(40);
    let filled = ((share * room as f64) as usize).min(room);
    let bar = ["█".repeat(filled).cyan(), "░".repeat(room - filled).dim(), " ".repeat(room.min(1)).into()];
    Line::from_iter(bar.into_iter().chain(progress.spans)).render(second, buffer);
    rest
}

/// A line through `points`, and a dotted one at `level`.
pub(super) fn curve(points: &[(f64, f64)], level: Option<f64>, area: Rect, buffer: &mut Buffer) {
    let (Some(&(first, _)), Some(&(last, _))) = (points.first(), points.last()) else { return };
    let heights = || points.iter().map(|point| point.1).chain(level);
    let (low, high) =
        (heights().fold(f64::MAX, f64::min).floor(), heights().fold(f64::MIN, f64::max).floor() + 1.0);
    let (last, dots) = (last.max(first + 1.0), f64::from(area.width.max(2) / 2));
    let dot = |index| Some((first + (last - first) * f64::from(index) / dots, level?));
    let dotted: Vec<_> = (0..=dots as u16).filter_map(dot).collect();
    let lines = vec![
        Dataset::default().marker(Marker::Braille).graph_type(GraphType::Scatter).yellow().data(&dotted),
        Dataset::default().marker(Marker::Braille).graph_type(GraphType::Line).cyan().data(points),
    ];
    let labels = [low, high].map(|height| format!("{height:>3.0}"));
    Chart::new(lines)
        .x_axis(Axis::default().bounds([first, last]))
        .y_axis(Axis::default().bounds([low, high]).labels(labels).dim())
        .render(area, buffer);
}

pub(super) fn stage_colour(stage: SeedStage) -> Color {
    match stage {
        SeedStage::Germinated | SeedStage::Training => Color::Yellow,
        SeedStage::Blending => Color::Cyan,
        SeedStage::Holding => Color::Magenta,
        SeedStage::Fossilized => Color::Green,
        _ => Color::DarkGray,
    }
}

//! `watch`: a live view of a run, a fit or a sweep. It only reads their folders, and takes no lock.

mod env_view;
mod fit_view;
mod run_state;
mod run_view;
mod screen;
mod sweep_state;
mod sweep_view;
mod terminal;
#[cfg(test)]
mod tests;
mod widgets;

use std::io::{self, IsTerminal};
use std::path::Path;

use esper_base::{Result, Stop};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;

use self::screen::Screen;
use super::progress::say;

/// The picture that a pipe or a file gets.
const STILL: Rect = Rect::new(0, 0, 100, 44);

pub(super) fn watch(folder: &Path, stop: &Stop) -> Result<()> {
    let mut screen = Screen::open(folder)?;
    if io::stdout().is_terminal() {
        return terminal::show(screen, stop);
    }
    let mut picture = Buffer::empty(STILL);
    screen.draw_still(STILL, &mut picture);
    say(as_text(&picture).trim_end());
    Ok(())
}

fn as_text(picture: &Buffer) -> String {
    let mut text = String::new();
    for row in picture.content.chunks(usize::from(picture.area.width)) {
        let mut column = 0;
        while let Some(cell) = row.get(column) {
            text += cell.symbol();
            column += Span::raw(cell.symbol()).width().max(1);
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

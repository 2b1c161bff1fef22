//! What the terminal shows. Output is a courtesy: a closed or full stream never stops the work.

use std::fmt::Display;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use esper_base::notes::{self, printable};
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::run::{Figures, Metrics, Summary, Watcher};
use crate::scene::{Scene, Source};
use crate::sim::Clock;
use crate::task::Task;

/// How long plain output may stay silent while work goes on, and at its start.
const HEARTBEAT: Duration = Duration::from_secs(30);
const FIRST_HEARTBEAT: Duration = Duration::from_secs(3);

pub(super) fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", printable(&line.to_string()));
}

/// A bar with speed and time left on a terminal, and an occasional plain line elsewhere.
pub(super) struct Progress {
    bar: ProgressBar,
    unit: &'static str,
    /// When a plain line is next due.
    due: Mutex<Instant>,
    /// Steps that an earlier process took, which say nothing of speed.
    recalled: AtomicU64,
    /// Whether a plain line has told of work that was left.
    has_told_status: AtomicBool,
}

impl Progress {
    pub fn new(unit: &'static str) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {msg}").unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear),
            unit,
            due: Mutex::new(Instant::now() + FIRST_HEARTBEAT),
            recalled: AtomicU64::new(0),
            has_told_status: AtomicBool::new(false),
        }
    }

    /// One step, which was taken now if it `is_new`, or else before a stop.
    pub fn step(&self, is_new: bool, total: usize) {
        self.recalled.fetch_add(u64::from(!is_new), Ordering::Relaxed);
        self.advance(1, total);
    }

    /// Wherever a count has been shown, the last one is the whole.
    pub fn finish(&self) {
        self.closing_line().into_iter().for_each(say);
        if self.bar.length().is_some() {
            self.bar.abandon_with_message(self.result());
        }
    }

    fn closing_line(&self) -> Option<String> {
        self.has_told_status.load(Ordering::Relaxed).then(|| self.result())
    }

    fn result(&self) -> String {
        format!("{} in {}", self.count(), HumanDuration(self.bar.elapsed()))
    }

    fn count(&self) -> String {
        format!("{}/{} {}", self.bar.position(), self.bar.length().unwrap_or(0), self.unit)
    }

    pub fn advance(&self, steps: usize, total: usize) {
        self.advance_at(steps, total, String::new);
    }

    /// The status starts with where the work now is.
    fn advance_at(&self, steps: usize, total: usize, place: impl Fn() -> String) {
        self.bar.set_length(total as u64);
        self.bar.inc(steps as u64);
        self.show(|| {
            format!(
                "{}{}, {:.1}/s, {} left",
                place(),
                self.count(),
                self.rate(),
                HumanDuration(self.time_left())
            )
        });
    }

    /// For work that is measured by the clock.
    pub fn at_second(&self, second: f64, total: f64) {
        self.bar.set_length((1e3 * total) as u64);
        self.bar.set_position((1e3 * second) as u64);
        self.show(|| format!("{:.0} {} left", (total - second).max(0.0), self.unit));
    }

    fn show(&self, status: impl Fn() -> String) {
        if !self.bar.is_hidden() {
            self.bar.set_message(status());
        } else if self.due.lock().is_ok_and(|due| Instant::now() > *due) {
            self.has_told_status.store(true, Ordering::Relaxed);
            self.say(status());
        }
    }

    fn rate(&self) -> f64 {
        self.bar.position().saturating_sub(self.recalled.load(Ordering::Relaxed)) as f64
            / self.bar.elapsed().as_secs_f64()
    }

    fn time_left(&self) -> Duration {
        let left = self.bar.length().unwrap_or(0).saturating_sub(self.bar.position());
        Duration::try_from_secs_f64(left as f64 / self.rate()).unwrap_or_default()
    }

    pub fn say(&self, line: impl Display) {
        self.bar.suspend(|| say(line));
        if let Ok(mut due) = self.due.lock() {
            *due = Instant::now() + HEARTBEAT;
        }
    }
}

/// Says which environments train on which device.
pub(super) fn say_placement(task: &Task, envs: usize) {
    for (index, device) in task.trainer.devices.names().iter().enumerate() {
        let own: Vec<usize> = (0..envs).filter(|&env| task.trainer.device_of(env) == index).collect();
        let span = |run: &[usize]| {
            if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() }
        };
        let spans: Vec<String> = own.chunk_by(|a, b| a + 1 == *b).map(span).collect();
        let spans = if spans.is_empty() { "none".to_owned() } else { spans.join(", ") };
        say(format_args!(
            "{device}: environments {spans} (cohorts of {}, {} kernels)",
            task.trainer.cohorts.size,
            task.trainer.kernels()
        ));
    }
}

/// Shows a training run.
pub(super) struct RunDisplay<'a> {
    scene: &'a Scene,
    /// With the steps that were left at the start.
    progress: Option<(Progress, usize)>,
}

impl<'a> RunDisplay<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        Self { scene, progress: None }
    }
}

impl Watcher for RunDisplay<'_> {
    fn loading(&mut self) {
        let source = &self.scene.data.source;
        match source.path() {
            _ if self.scene.has_variety() => notes::inform("loading the variety's data".to_owned()),
            Some(path) if path.exists() => notes::inform(format!("loading {}", path.display())),
            None if *source == Source::Cifar10 => notes::inform("loading CIFAR-10".to_owned()),
            _ => {}
        }
    }

    fn started(&mut self, task: &Task, summary: &Summary) {
        let Scene { rounds, envs, epochs, .. } = *self.scene;
        say(self.scene.to_ron().unwrap_or_default().trim_end());
        say_placement(task, self.scene.group_size());
        if summary.rounds_done > 0 {
            say(format_args!("resuming after round {}", summary.rounds_done));
        }
        let (unit, per_round) =
            if self.scene.has_variety() { ("episodes", envs) } else { ("env-steps", envs * epochs) };
        self.progress = Some((Progress::new(unit), (rounds - summary.rounds_done) * per_round));
    }

    fn advanced(&mut self, count: usize, epoch: Option<Clock>) {
        let Scene { rounds, epochs, .. } = *self.scene;
        let place =
            |Clock { round, epoch, .. }| format!("in round {round}/{rounds}, epoch {epoch}/{epochs}; ");
        if let Some((progress, total)) = &self.progress {
            progress.advance_at(count, *total, || epoch.map(place).unwrap_or_default());
        }
    }

    fn resumed(&mut self, Clock { round, epoch, .. }: Clock) {
        say(format_args!("resuming round {round} after epoch {epoch}"));
        self.progress.iter_mut().for_each(|(_, total)| *total -= epoch * self.scene.envs);
    }

    fn round_ended(&mut self, metrics: &Metrics) {
        let Some((progress, _)) = &self.progress else { return };
        let Metrics {
            round, figures: Figures { val_score, val_accuracy, added_parameters, .. }, time, ..
        } = metrics;
        let lead = metrics
            .val_score_over_static
            .map(|lead| format!("  over static {lead:+5.1}"))
            .unwrap_or_default();
        let learning = metrics.update.as_ref().map(|update| {
            format!("  kl {:.4}  explained {:5.2}", update.approx_kl, update.explained_variance)
        });
        progress.say(format_args!(
            "round {round:>3}/{}  score {val_score:5.1}{lead}  accuracy {val_accuracy:4.1}  added {added_parameters:5.0}{}  {:.0} env-steps/s  {:#} left",
            self.scene.rounds,
            learning.unwrap_or_default(),
            time.env_steps_per_s,
            HumanDuration(progress.time_left()),
        ));
        if *round == self.scene.rounds {
            progress.finish();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_output_that_has_given_a_count_ends_with_the_whole() {
        let progress = Progress::new("episodes");
        progress.bar.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        progress.advance(1, 192);
        assert_eq!(progress.closing_line(), None);
        *progress.due.lock().unwrap() -= 2 * FIRST_HEARTBEAT;
        progress.advance(93, 192);
        progress.advance(98, 192);
        assert!(progress.closing_line().unwrap().starts_with("192/192 episodes in "));
    }
}

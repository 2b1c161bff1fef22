//! A round of a scene with `variety`: several tasks, each in a world of its own, and one update from them all.

use std::sync::Mutex;
use std::time::Instant;

use esper_base::Result;
use esper_base::random::Key;
use esper_base::threads::one_on_each_thread;

use super::Watcher;
use super::baseline::unchanged_host;
use super::metrics::{Figures, Metrics, TaskMetrics};
use super::within_round::{Playing, Round};
use crate::control::{SharedLearner, Trainee, controller_for};
use crate::ppo::Episode;
use crate::scene::Scene;
use crate::sim::{Event, Simulation};
use crate::task::{DrawnTask, Options, Tasks};

/// What came of a round.
pub(super) struct PlayedRound {
    pub metrics: Metrics,
    pub events: Vec<Event>,
    pub episodes: Vec<Episode>,
}

/// What came of one task.
struct PlayedTask {
    metrics: TaskMetrics,
    events: Vec<Event>,
    episodes: Vec<Episode>,
    seconds_by_set: Vec<f64>,
}

/// Plays task number `index` of a round of `run`.
fn play_task(
    (run, round, index): (&Scene, &Round, usize),
    drawn: &DrawnTask,
    options: &Options,
    learner: Option<&SharedLearner>,
) -> Result<PlayedTask> {
    let (mut scene, mut task, first_env) =
        (drawn.variant.scene.clone(), drawn.compile(options)?, index * run.group_size());
    scene.envs = scene.envs.min(run.envs - first_env);
    task.trainer.cohorts.first_turn = index;
    let controller = match learner {
        Some(learner) => Box::new(Trainee::among_others(learner.clone())),
        None => controller_for(&scene)?,
    };
    let (mut simulation, mut events) =
        (Simulation::assemble(scene.clone(), task.clone(), controller), Vec::new());

    if learner.is_some() {
        simulation.make_twins();
    }
    let mut unchanged = unchanged_host(&scene, &task)?;
    let mut both = [
        round.open(&format!("{index}-static"), &mut unchanged),
        round.open(&index.to_string(), &mut simulation),
    ];
    for _ in 0..scene.epochs {
        both[0].next_epoch()?;
        let renumbered = |event: &Event| Event { env: event.env.map(|env| first_env + env), ..event.clone() };
        events.extend(both[1].next_epoch()?.iter().map(renumbered));
    }
    // The round's other tasks may take long yet.
    both.iter_mut().try_for_each(Playing::save)?;
    let metrics = TaskMetrics {
        settings: drawn.variant.settings_as_json(),
        first_env,
        envs: scene.envs,
        epochs: scene.epochs,
        slots: scene.slot_names(),
        host_parameters: task.catalog.host.parameters(),
        // Tasks differ too much for a score to say anything alone.
        static_val_score: unchanged.outcomes()?[0].score,
        figures: Figures::of(&mut simulation)?,
    };
    Ok(PlayedTask {
        metrics,
        events,
        episodes: simulation.episodes().to_vec(),
        seconds_by_set: simulation.seconds(),
    })
}

/// Plays the `current` round, after `env_steps` in earlier ones.
pub(super) fn play_round(
    scene: &Scene,
    tasks: &mut Tasks,
    learner: Option<&SharedLearner>,
    (current, env_steps): (&Round, usize),
    watcher: &mut dyn Watcher,
) -> Result<PlayedRound> {
    let round = current.number;
    let (began, count) = (Instant::now(), scene.envs.div_ceil(scene.group_size()));
    let drawn = (0..count).map(|index| tasks.draw(round, index, false)).collect::<Result<Vec<_>>>()?;
    let (options, watcher) = (&tasks.options, Mutex::new(watcher));
    let played = one_on_each_thread(count, |index| {
        let played = play_task((scene, current, index), &drawn[index], options, learner)?;
        watcher.lock().into_iter().for_each(|mut watcher| watcher.advanced(played.metrics.envs, None));
        Ok(played)
    })?;
    let (mut by_task, mut events, mut episodes, mut seconds) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for task in played {
        by_task.push(task.metrics);
        events.extend(task.events);
        episodes.extend(task.episodes);
        seconds.push(task.seconds_by_set);
    }
    let playing = began.elapsed();
    let key = Key { round, ..Key::of_run(scene.seed) };
    let update = learner.map(|learner| learner.update(scene, key, &episodes, &options.stop)).transpose()?;
    let last_epoch = by_task.iter().map(|task| task.epochs).max().unwrap_or(0);
    events.extend(update.iter().flat_map(|update| Event::of_anomalies(update, round, last_epoch)));
    let metrics =
        Metrics::of_tasks((round, env_steps), by_task, update, &seconds, [playing, began.elapsed()]);
    Ok(PlayedRound { metrics, events, episodes })
}

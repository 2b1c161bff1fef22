//! Validate: loss, accuracy, and what each seed contributes.

use bevy_ecs::prelude::*;
use esper_base::Result;
use esper_data::Part;
use esper_network::backend::{effects, passes_for};

use super::components::{Contribution, CounterfactualAge, Environment, Place};
use super::networks::{Networks, evaluate};
use super::resources::{ActiveTask, Clock, Settings};
use super::transcript::Transcript;
use crate::control::Signals;

/// The share of a contribution's velocity that outlasts a measurement.
const VELOCITY_MEMORY: f32 = 0.7;

/// A host's signals before this epoch, from which a rollback derives this epoch's again.
#[derive(Component, Debug, Default)]
pub(super) struct EarlierSignals(pub Signals);

pub(super) fn validate_networks(
    (scene, clock, task): (Res<Settings>, Res<Clock>, Res<ActiveTask>),
    networks: Networks,
    mut transcript: ResMut<Transcript>,
    mut hosts: Query<(&Environment, &mut Signals, &mut EarlierSignals)>,
    mut seeds: Query<(&Place, &mut Contribution, &mut CounterfactualAge)>,
) -> Result<()> {
    // By environment, the slots whose seeds are measured.
    let mut measured = vec![Vec::new(); scene.envs];
    // No decision follows the last epoch, and there every pass would read all that `interim_validation` spares.
    let is_spared = clock.is_last_epoch() && scene.interim_validation.is_some();
    if clock.epoch.is_multiple_of(scene.counterfactual_every) && !is_spared {
        for (form, _) in
            networks.seeds.iter().filter(|(form, _)| form.stage.is_live() && form.alpha.value > 0.0)
        {
            measured[form.place.env].push(form.place.slot);
        }
        measured.iter_mut().for_each(|slots| slots.sort_unstable());
    }
    let jobs = networks.blended().into_iter().zip(measured.iter().map(|slots| passes_for(slots)));
    let examples = clock.validation_examples(&scene);
    let results =
        transcript.recall_or(|| evaluate(&task.trainer, examples, jobs.collect(), Part::Validation))?;

    for (env, mut signals, mut earlier) in &mut hosts {
        let whole = results[env.index][0];
        earlier.0 = *signals;
        *signals = earlier.0.after(whole.loss(), whole.accuracy());
    }
    let effects: Vec<_> =
        measured.iter().zip(&results).map(|(slots, results)| effects(slots, results)).collect();
    for (place, mut contribution, mut age) in &mut seeds {
        let Some(index) = measured[place.env].iter().position(|&slot| slot == place.slot) else { continue };
        let effect = effects[place.env][index];
        let change = age.0.map_or(0.0, |_| effect.contribution - contribution.effect.contribution);
        *contribution = Contribution {
            effect,
            velocity: VELOCITY_MEMORY * contribution.velocity + (1.0 - VELOCITY_MEMORY) * change,
        };
        age.0 = Some(0);
    }
    Ok(())
}

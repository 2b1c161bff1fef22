//! Telling a network that training has ruined from one that only had little to learn.

use esper_base::random::{Key, Purpose};
use esper_base::{Error, Result};
use esper_data::{Form, Part};
use esper_network::{Network, Weights};

use crate::sim::Simulation;

/// The training examples that the loss is measured on.
const EXAMPLES: usize = 512;
/// A loss of this many times a guess's, and the start's, has blown up.
const BLOWN_UP: f32 = 5.0;

/// Fails with the cause if the one network of a `simulation` that has ended never learnt.
pub(super) fn check(simulation: &mut Simulation) -> Result<()> {
    let (trained, rollbacks) = (simulation.networks()?.remove(0), simulation.census().1);
    let (scene, task) = (simulation.scene(), simulation.task());
    let host = Weights::new(&task.catalog.host, Key::default().stream(Purpose::HostWeights));
    let untrained = Network::alone(0, task.catalog.host.clone(), host);
    let loss_of = |network: &Network<Weights>| {
        Ok::<_, Error>(
            task.trainer.evaluate_first(EXAMPLES, vec![(network.borrowed(), vec![0])], Part::Train)?[0][0]
                .loss(),
        )
    };
    let is_constant = |network: &Network<Weights>| {
        let logits = task.trainer.logits_on(network.borrowed(), Part::Validation)?;
        let mut rows = logits.chunks(task.data.classes.len());
        Ok::<_, Error>(rows.next().is_some_and(|first| rows.all(|row| row == first)))
    };
    let (before, after, guess) = (loss_of(&untrained)?, loss_of(&trained)?, task.prices.chance_loss);
    let losses = format!("its training loss is {after:.2e}, where a guess has {guess:.2e}");
    let cause =
        if rollbacks > 0 && !(..0.95 * guess.min(before)).contains(&after) || rollbacks == scene.epochs {
            format!("it diverged and was rolled back in {rollbacks} of {} epochs, and {losses}", scene.epochs)
        } else if !(..BLOWN_UP * guess.max(before)).contains(&after) {
            format!("it diverged, and {losses}")
        } else if task.data.form != Form::Tokens && is_constant(&trained)? && !is_constant(&untrained)? {
            "its units died, so it gives every example the same logits".to_owned()
        } else {
            return Ok(());
        };
    Err(Error::Failure(format!(
        "the network never learnt: {cause}. Lower training.lr, which is {}",
        scene.training.lr
    )))
}

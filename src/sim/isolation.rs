//! What reshaping seeds do in Training, where the host must not see them.
//!
//! New channels and blocks learn in a second run of the epoch, on a copy that has them fully in, and holds all else
//! still. A narrowing seed ranks channels by their gradients on a copy.

use esper_base::Result;
use esper_base::random::Stream;
use esper_network::backend::{Epoch, Pass, StepRule, Trained};
use esper_network::{IndexMap, Module, Role};

use super::excerpt::Excerpt;
use super::networks::{Running, Trainee, scale_host_rate};
use crate::task::Trainer;

/// The rate of unseen weights, against the host's. They fit a host that stands still, and will move on.
const UNSEEN_RATE: f32 = 0.4;
/// The batches on which channels are ranked.
pub(super) const RANKING_BATCHES: usize = 16;
/// The draws that `GradMax` chooses from, each on one batch.
pub(super) const GRADMAX_DRAWS: usize = 8;

fn grows_unseen<W>(seed: &Running<W>) -> bool {
    seed.role == Role::Isolated && !seed.key.blueprint.narrows()
}

impl Trainee<'_, '_> {
    /// The slots whose channels or blocks learn unseen.
    pub fn growing_unseen(&self) -> Pass {
        self.reshaping(grows_unseen)
    }

    /// Those of them whose channels have yet to learn anything.
    pub fn newly_widened(&self) -> Pass {
        self.reshaping(|seed| grows_unseen(seed) && seed.is_new && seed.key.blueprint.widens())
    }

    /// With those fully in.
    pub fn rehearsed_alphas(&self) -> Vec<f32> {
        let (mut alphas, unseen) = (self.alphas(0), self.growing_unseen());
        (0..alphas.len()).filter(|slot| unseen >> slot & 1 == 1).for_each(|slot| alphas[slot] = 1.0);
        alphas
    }

    fn rehearsal(&self) -> Result<Excerpt> {
        let (alphas, unseen) = (self.rehearsed_alphas(), self.growing_unseen());
        let mut excerpt = Excerpt::new(self, &alphas)?;
        if self.layout.hands_over() {
            self.layout.hand_over(
                &excerpt.built[0][1],
                [&self.alphas(0), &alphas],
                &mut excerpt.network.host,
            )?;
        }
        excerpt.network.seeds.retain(|seed| seed.role != Role::Isolated);
        excerpt.network.seeds.iter_mut().for_each(|seed| seed.role = Role::Frozen);
        excerpt.freeze(|claims| claims & unseen == 0);
        Ok(excerpt)
    }
}

/// Trains the unseen channels and blocks of `networks`, and returns by slot the norms of their last gradients.
pub(super) fn rehearse(
    trainer: &Trainer,
    networks: &mut [&mut Trainee],
    epoch: &Epoch,
) -> Result<Vec<Vec<Vec<f32>>>> {
    let mut excerpts = networks.iter().map(|stored| stored.rehearsal()).collect::<Result<Vec<_>>>()?;
    for (stored, Excerpt { network, .. }) in networks.iter().zip(&mut excerpts) {
        scale_host_rate(network, (stored.layout, &stored.rehearsed_alphas()), epoch.rule.host_lr_scale)?;
    }
    let reports = train(
        trainer,
        &mut excerpts,
        &Epoch { rule: StepRule { lr: epoch.rule.lr * UNSEEN_RATE, ..epoch.rule }, ..*epoch },
    )?;
    let store = |((stored, excerpt), report): ((&mut &mut Trainee, Excerpt), Trained)| {
        let unseen = stored.growing_unseen();
        excerpt.store_host(stored.host, |claims| claims & unseen == 0)?;
        Ok(excerpt.host().norms(&report.gradient, stored.layout.catalog.slots.len()).1)
    };
    networks.iter_mut().zip(excerpts).zip(reports).map(store).collect()
}

fn train(trainer: &Trainer, excerpts: &mut [Excerpt], epoch: &Epoch) -> Result<Vec<Trained>> {
    trainer.train(
        excerpts.iter_mut().map(|excerpt| excerpt.network.lent()).collect(),
        &Epoch { keeps_gradient: true, ..*epoch },
    )
}

/// Each host's gradient on batch number `batch` of the epoch. No weight changes.
pub(super) fn gradients(
    trainer: &Trainer,
    excerpts: &mut [Excerpt],
    epoch: &Epoch,
    batch: usize,
) -> Result<Vec<Vec<f32>>> {
    let (rule, batch) = (StepRule { lr: 0.0, ..epoch.rule }, epoch.batch(batch, trainer.batch_size));
    let reports = train(trainer, excerpts, &Epoch { rule, ..batch })?;
    Ok(reports.into_iter().map(|report| report.gradient).collect())
}

pub(super) fn accumulate(sums: &mut Vec<f32>, values: impl ExactSizeIterator<Item = f32>) {
    sums.resize(values.len(), 0.0);
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

/// Adds, by id, how much one batch's loss depends on each unit: the squared gradient of a gate on it.
pub(super) fn add_usage(sums: &mut Vec<f32>, excerpt: &Excerpt, gradient: &[f32]) {
    let of_gates = excerpt.host().outgoing_products(&excerpt.network.host.values, gradient);
    accumulate(sums, of_gates.into_iter().map(|gradient| gradient * gradient));
}

/// That for each network, summed over batches.
pub(super) fn usage(trainer: &Trainer, networks: &[&Trainee], epoch: &Epoch) -> Result<Vec<Vec<f32>>> {
    let mut excerpts =
        networks.iter().map(|stored| Excerpt::new(stored, &stored.alphas(0))).collect::<Result<Vec<_>>>()?;
    let mut usage = vec![Vec::new(); networks.len()];
    for batch in 0..RANKING_BATCHES.min(epoch.picks.len() / trainer.batch_size) {
        let gradients = gradients(trainer, &mut excerpts, epoch, batch)?;
        for ((sums, excerpt), gradient) in usage.iter_mut().zip(&excerpts).zip(gradients) {
            add_usage(sums, excerpt, &gradient);
        }
    }
    Ok(usage)
}

/// Draws a network's new channels again and again. Each keeps the draw that gives its outgoing weights the largest gradient.
pub(super) fn draw_for_gradient(
    trainer: &Trainer,
    stored: &mut Trainee,
    epoch: &Epoch,
    stream: &mut Stream,
) -> Result<()> {
    let (layout, slots, mut without) = (stored.layout, stored.newly_widened(), stored.layout.clone());
    (0..layout.catalog.slots.len())
        .filter(|slot| slots >> slot & 1 == 1)
        .for_each(|slot| without.prune(slot));
    let [narrow, wide] = [without.stored(Module::Host)?, layout.stored(Module::Host)?];
    let (host, mut kept, mut best) =
        (IndexMap::between(&wide, &narrow).carry(stored.host)?, stored.host.clone(), Vec::new());
    for _ in 0..GRADMAX_DRAWS {
        stored.host.clone_from(&host);
        layout.follow([&narrow, &wide], stored.host, stream)?;
        let mut excerpt = [stored.rehearsal()?];
        let gradient = gradients(trainer, &mut excerpt, epoch, 0)?.remove(0);
        let squares = excerpt[0].host().outgoing_products(&gradient, &gradient);
        best.resize(squares.len(), 0.0);
        let is_better = |id: u32| squares[id as usize] > best[id as usize];
        // An embedding has its channels in its columns.
        let better = IndexMap::of_cells(&wide, &wide, |[_, row, column]| {
            let own = if row.id == 0 { column } else { row };
            own.claims() & slots != 0 && is_better(own.id)
        });
        better.copy(stored.host, &mut kept)?;
        best.iter_mut().zip(squares).for_each(|(best, square)| *best = square.max(*best));
    }
    *stored.host = kept;
    Ok(())
}

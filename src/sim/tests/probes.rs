//! What a `PerSlot` policy is told.

use esper_base::testing::assert_close;
use esper_data::Part;

use super::*;
use crate::control::{Probes, ROW_SIZES};
use crate::lifecycle::{Style, Target, Tempo};
use crate::ppo::{FIRST_ROWS, Openings};
use crate::task::tests::backends::{backends, without};
use crate::testing::HOSTS;

const PER_SLOT: &str = "ppo.policy=PerSlot";

impl Simulation {
    fn probes(&mut self) -> Probes {
        let mut query = self.world.query::<(&Environment, &Probes)>();
        query.iter(&self.world).find(|(env, _)| env.index == 0).unwrap().1.clone()
    }
}

#[test]
fn probing_changes_nothing_and_every_value_is_in_range() {
    for host in HOSTS {
        let settings = [host, &["controller=Random", "epochs=20", "max_parameters=30000"]].concat();
        let [mut plain, mut probed] =
            [&[][..], &[PER_SLOT]].map(|kind| simulation(&scene(&[&settings, kind].concat())));
        assert_eq!(plain.round_events(), probed.round_events());
        for step in probed.episodes().iter().flat_map(|episode| &episode.steps) {
            let candidates: u32 =
                step.tokens.iter().map(|&token| Openings::of_token(token).candidates.count_ones()).sum();
            assert_eq!(
                step.observation.len(),
                ROW_SIZES[0] + 3 * ROW_SIZES[1] + candidates as usize * ROW_SIZES[2]
            );
            assert!(step.observation.iter().all(|value| value.abs() <= 2.0));
        }
    }
}

#[test]
fn a_channel_that_is_always_zero_is_dead_on_either_back_end() {
    for backend in backends() {
        let mut simulation = simulation(&scene(&[PER_SLOT, backend, "host.kernel=3", "training.lr=1e-9"]));
        simulation.run_epochs(8);
        let (before, host) = (simulation.probes().dead_shares, simulation.task().catalog.host.clone());
        let shifts =
            host.tensors.iter().find(|tensor| tensor.name == "block1.norm.bias").unwrap().range.clone();
        simulation.weights(None).values[shifts]
            .copy_from_slice(&[-99.0, 9.0, -99.0, 9.0, 9.0, 9.0, 9.0, -99.0]);
        simulation.run_epochs(1);
        assert_eq!(
            (before[1] < 0.3, &simulation.probes().dead_shares[..2]),
            (true, &[before[0], 0.375][..]),
            "{backend}"
        );
    }
}

#[test]
fn a_seed_in_training_has_the_gradient_that_blending_it_a_little_would_show() {
    for backend in backends() {
        let mut simulation = simulation(&scene(&[PER_SLOT, backend, GROW_ALL]));
        simulation.run_epochs(2);
        assert_eq!(simulation.probes().gradients, [0.0; 3]);
        simulation.run_epochs(1);
        let (gradients, task) = (simulation.probes().gradients, simulation.task().clone());
        // The seed has since begun to blend, with the weights that were probed.
        let mut network = simulation.networks().unwrap().remove(0);
        network.seeds[0].alpha = 0.1;
        let [with, plain] = [0, 1].map(|off| {
            task.trainer.evaluate(vec![(without(&network, off), vec![0])], Part::Validation).unwrap()[0][0]
                .loss()
        });
        assert!((with - plain).abs() > 1e-4);
        assert_close(&gradients, &[(with - plain) / 0.1, 0.0, 0.0], 1e-2, backend);
    }
}

#[test]
fn a_group_whose_channels_are_read_by_nothing_is_seen_to_be_unevenly_used_on_either_back_end() {
    for backend in backends() {
        let settings = [PER_SLOT, backend, "host.kernel=3 & training.lr=1e-9 & training.batches_per_epoch=4"];
        let mut simulation = simulation(&scene(&settings));
        simulation.run_epochs(7);
        let catalog = simulation.task().catalog.clone();
        let (group, reader) = (catalog.group_at(1).unwrap(), &catalog.host.tensors[6]);
        let before = simulation.probes().groups[group];
        assert_eq!(reader.shape, [16, 8, 3, 3]);
        let mut weights = simulation.weights(None);
        weights.values[reader.range.clone()].chunks_mut(8 * 9).for_each(|filter| filter[..2 * 9].fill(0.0));
        simulation.run_epochs(1);
        let after = simulation.probes().groups[group];
        assert!(
            before.least_used[1] > 0.01 && after.least_used[1] < 1e-6 && after.least_used[0] > 0.0,
            "{after:?}"
        );
        assert!(after.of_new > 0.0 && after.of_old > 0.0 && after.agreement.abs() <= 1.0, "{after:?}");
    }
}

#[test]
fn a_candidates_rent_is_what_growing_it_costs() {
    let mut simulation = simulation(&scene(&[PER_SLOT, "envs=1", "blueprints=[Widen]", "reward.rent=7"]));
    let (blueprint, style, tempo, target) = (Blueprint::Widen, Style::LinearAdd, Tempo::Fast, Target::Full);
    let (mut foretold, prices) = (0.0, simulation.task().prices);
    simulation.reset().unwrap();
    // The middle one comes last, and so also adds to the seed after it.
    for slot in [2, 0, 1] {
        let (observation, tokens) = simulation.observations().observed(0);
        let earlier =
            tokens[..slot].iter().filter(|&&token| Openings::of_token(token).candidates != 0).count();
        let candidate =
            &observation[ROW_SIZES[0] + 3 * ROW_SIZES[1] + earlier * ROW_SIZES[2]..][..ROW_SIZES[2]];
        foretold += (2.5 * candidate[FIRST_ROWS[2] - 3]).sinh();
        simulation.step(&[Action::Germinate { slot, blueprint, style, tempo, target }]).unwrap();
    }
    let added = simulation.outcomes().unwrap()[0].added_parameters;
    assert_close(&[foretold], &[prices.rent_on(added as f32)], 1e-4, added);
}

#[test]
fn twins_differ_only_by_their_actions() {
    let losses = |are_twins: bool| {
        let mut simulation = simulation(&scene(&[GROW_ALL]));
        if are_twins {
            simulation.make_twins();
        }
        simulation.run_round().unwrap().iter().map(|outcome| outcome.loss).collect::<Vec<_>>()
    };
    let (apart, twins) = (losses(false), losses(true));
    assert!(apart[0] != apart[1] && twins == [apart[0]; 2]);
}

#[test]
fn interim_validation_measures_all_but_the_last_epoch_on_the_first_examples() {
    for backend in backends() {
        let accuracies = |settings: &[&str]| {
            let events = simulation(&scene(&[&[backend, "envs=1", "data.validation=40"], settings].concat()))
                .round_events();
            let of_epoch = |event: &Event| {
                if let Kind::Epoch { val_accuracy, .. } = event.kind { Some(val_accuracy) } else { None }
            };
            events.iter().filter_map(of_epoch).collect::<Vec<_>>()
        };
        let (whole, interim) = (accuracies(&[]), accuracies(&["interim_validation=7"]));
        assert!(whole[11] == interim[11] && whole != interim);
        assert!(
            interim[..11].iter().all(|accuracy| (accuracy * 0.07 - (accuracy * 0.07).round()).abs() < 1e-4),
            "{interim:?}"
        );
    }
}

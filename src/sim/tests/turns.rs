//! A `PerSlot` policy's several actions in an epoch.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::*;
use crate::control::{Learned, load_policy};
use crate::lifecycle::Op;

const LEARNING: &str = "controller=Ppo & ppo.policy=PerSlot & ppo.prior=0 & slots=Everywhere & reuse_slots=true \
    & blueprints=[Widen, WidenSmall, Narrow, Deepen] & host=Cnn(widths: [4, 8, 16], kernel: 3)";

/// Of the first environment's decisions, by epoch, the slots that it acted on. All must have succeeded.
fn slots_by_epoch(simulation: &mut Simulation) -> Vec<Vec<usize>> {
    let of_epoch = |_| {
        simulation.run_epoch().unwrap();
        let own = simulation.events().iter().filter(|event| event.env == Some(0));
        let slots = own.filter_map(|event| match event.kind {
            Kind::Decision { action, succeeded, .. } => {
                assert!(succeeded, "{event:?}");
                action.slot()
            }
            _ => None,
        });
        slots.collect()
    };
    (0..12).map(of_epoch).collect()
}

#[test]
fn each_slot_takes_one_action_and_all_of_them_together_keep_to_the_caps() {
    let mut most = 0;
    for seed in 0..8 {
        let seed = format!("seed={seed}");
        let mut simulation = simulation(&scene(&[LEARNING, &seed, "max_parameters=3500", "max_seeds=2"]));
        for slots in slots_by_epoch(&mut simulation) {
            assert_eq!(BTreeSet::from_iter(&slots).len(), slots.len());
            most = most.max(slots.len());
        }
        assert!(
            simulation.outcomes().unwrap().iter().all(|outcome| 1_702 + outcome.added_parameters <= 3_500)
        );
    }
    assert!(most > 1);
}

#[test]
fn an_epoch_is_a_run_of_steps_of_which_the_last_earns_the_reward() {
    let mut simulation = simulation(&scene(&[LEARNING]));
    let acted = slots_by_epoch(&mut simulation);
    let epochs = Vec::from_iter(simulation.episodes()[0].epochs());
    assert_eq!(epochs.len(), 11);
    for (steps, slots) in epochs.iter().zip(acted) {
        let is_action = |step: &&crate::ppo::Step| Op::ALL[usize::from(step.choices[0])] != Op::Wait;
        assert!(steps.iter().filter(is_action).map(|step| usize::from(step.choices[1])).eq(slots));
        let (last, earlier) = steps.split_last().unwrap();
        assert!(last.reward != 0.0 && earlier.iter().all(|step| step.reward == 0.0 && is_action(&step)));
    }
    assert!(epochs.iter().any(|steps| steps.len() > 2));
}

#[test]
fn it_takes_as_many_slots_as_a_scene_can_have() {
    let deep = format!("host=Mlp(widths: {:?})", [3; 64]);
    let scene = scene(&[LEARNING, &deep, "envs=8"]);
    let mut simulation = simulation(&scene);
    simulation.run_round().unwrap();
    let steps = simulation.episodes().iter().flat_map(|episode| &episode.steps);
    let last = steps.map(|step| step.choices[1]).max();
    assert!(scene.slots.len() == 64 && last >= Some(56), "{last:?}");
    assert!(simulation.update().unwrap().optimizer_steps > 0);
}

#[test]
fn a_released_policy_still_acts_once_in_an_epoch() {
    let scene =
        scene(&[LEARNING, "blueprints=[Widen] & host.widths=[2, 2, 2] & training.batches_per_epoch=8"]);
    let policy = load_policy("tests/fixtures/general-1.safetensors".as_ref(), &scene).unwrap();
    let mut simulation = simulation(&scene);
    simulation.set_controller(Learned::new(Arc::new(policy)));
    let acted = slots_by_epoch(&mut simulation);
    assert!(acted.iter().all(|slots| slots.len() <= 1) && acted.concat().len() > 4, "{acted:?}");
}

#[test]
fn a_schedule_acts_in_every_slot_at_once_where_slots_are_used_again() {
    let first_slots =
        |settings: &str| slots_by_epoch(&mut simulation(&scene(&[GROW_ALL, settings]))).remove(0);
    assert_eq!([first_slots("reuse_slots=true"), first_slots("reuse_slots=false")], [vec![0, 1, 2], vec![0]]);
}

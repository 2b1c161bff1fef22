use esper_base::testing::{assert_close, seeded};
use proptest::prelude::*;

use super::*;
use crate::lifecycle::SeedStage::{self, *};
use crate::lifecycle::{ActionSpace, Blend, Curve, GradientHealth, HEADS, Op, Speed, Style, Target, Tempo};
use crate::sim::components::Snapshot;

const EPOCHS: usize = 45;

/// What one epoch observed, what was then tried, and what came of it.
#[derive(Debug, Clone)]
struct Turn {
    slots: Vec<SlotView>,
    action: Action,
    legal: bool,
    succeeded: bool,
    forced: Vec<Action>,
    changes: Vec<(usize, SeedStage, SeedStage)>,
}

/// Each epoch's numbers pick an action: mostly from the masks, and if the flag is set, from anything.
type Script = Vec<(bool, [u8; 8])>;

fn scripts() -> impl Strategy<Value = Script> {
    prop::collection::vec((prop::bool::weighted(0.25), any::<[u8; 8]>()), EPOCHS)
}

fn play(settings: &[&str], mut script: Script, drop_illegal: bool) -> Vec<Turn> {
    let scene =
        scene(&[&["envs=1", "epochs=45", "host.widths=[2, 2, 2]", "data.validation=16"], settings].concat());
    let mut simulation = simulation(&scene);
    let space = ActionSpace { slots: 4, ..ActionSpace::of(&scene) };
    simulation.set_controller(Scripted(move |situation: crate::Situation| {
        let (wild, mut choices) = script.pop().unwrap();
        for head in HEADS {
            let mask = if wild || head as usize > 0 && !Op::ALL[usize::from(choices[0])].uses(head) {
                (1 << head.size(space)) - 1
            } else {
                situation.masks.of_head(head, &choices)
            };
            let open: Vec<u8> = (0..64).filter(|choice| mask >> choice & 1 == 1).collect();
            choices[head as usize] = open[usize::from(choices[head as usize]) % open.len()];
        }
        let action = Action::from_choices(&choices, space);
        assert!(situation.masks.allows(Action::Wait) && (wild || situation.masks.allows(action)));
        if drop_illegal && !situation.masks.allows(action) { Action::Wait } else { action }
    }));
    let turn = |_| {
        simulation.run_epoch().unwrap();
        let (mut action, mut succeeded, mut changes, mut forced) =
            (Action::Wait, true, Vec::new(), Vec::new());
        for event in simulation.events() {
            match event.kind {
                Kind::Decision { action: tried, forced: true, .. } => forced.push(tried),
                Kind::Decision { action: tried, succeeded: done, .. } => (action, succeeded) = (tried, done),
                Kind::Stage { slot, from, to, .. } => changes.push((slot, from, to)),
                _ => {}
            }
        }
        assert!(simulation.observations().features().iter().all(|value| value.abs() <= 2.0));
        // A pruned seed leaves no entity, parameter or optimiser state behind.
        let slots = simulation.slots();
        let arrivals = |stage| changes.iter().filter(|change| change.2 == stage).count();
        let departures =
            changes.iter().filter(|change| (change.1, change.2) == (Fossilized, Dormant)).count();
        let seeds = slots.iter().filter(|slot| slot.seed.is_some()).count() + arrivals(Germinated)
            - arrivals(Pruned)
            - departures;
        let branches = simulation
            .world
            .query::<&BlueprintId>()
            .iter(&simulation.world)
            .filter(|id| !id.0.reshapes())
            .count();
        assert_eq!(simulation.world.query::<&Parameters>().iter(&simulation.world).count(), 1 + branches);
        assert_eq!(simulation.world.query::<&Place>().iter(&simulation.world).count(), 3 + seeds);
        // Every weight is counted, and has its snapshot.
        let mut numbers = simulation.world.query::<(&Parameters, &Snapshot)>();
        assert!(
            numbers
                .iter(&simulation.world)
                .all(|(own, snapshot)| own.0.values.len() == snapshot.0.values.len())
        );
        let weights: usize = numbers.iter(&simulation.world).map(|(own, _)| own.0.values.len()).sum();
        let (start, cap) = (simulation.host_parameters(), scene.max_parameters.unwrap_or(usize::MAX));
        assert_eq!(start as isize + simulation.outcomes().unwrap()[0].added_parameters, weights as isize);
        assert!(weights <= if simulation.clock().is_last_epoch() { cap } else { cap.max(start) });
        assert!(!simulation.extents().unwrap()[0].units.contains(&0));
        Turn {
            slots,
            action,
            legal: simulation.observations().situation(0).masks.allows(action),
            succeeded,
            forced,
            changes,
        }
    };
    (0..EPOCHS).map(turn).collect()
}

fn assert_only_drawn_transitions(turns: &[Turn]) {
    for (turn, next) in turns.iter().zip(&turns[1..]) {
        let mut stages: Vec<_> = turn.slots.iter().map(|slot| slot.stage).collect();
        for &(slot, from, to) in &turn.changes {
            let drawn = matches!(
                (from, to),
                (Dormant, Germinated)
                    | (Germinated, Training)
                    | (Training | Holding, Blending)
                    | (Blending, Holding)
                    | (Holding, Fossilized)
                    | (Fossilized, Dormant)
                    | (Germinated | Training | Blending | Holding, Pruned)
                    | (Pruned, Embargoed)
                    | (Embargoed, Resetting)
                    | (Resetting, Dormant)
            );
            assert!(
                drawn
                    && stages[slot] == from
                    && (to != Fossilized
                        || [turn.action]
                            .iter()
                            .chain(&turn.forced)
                            .any(|&action| action == Action::Fossilize { slot })),
                "{turn:?}"
            );
            stages[slot] = to;
        }
        assert_eq!(stages, next.slots.iter().map(|slot| slot.stage).collect::<Vec<_>>());
    }
}

fn assert_alpha_behaves(turns: &[Turn]) {
    for (turn, next) in turns.iter().zip(&turns[1..]) {
        for (before, after) in turn.slots.iter().zip(&next.slots) {
            let Some(seed) = after.seed else { continue };
            let expected = match after.stage {
                Germinated | Training => 0.0..=0.0,
                Blending => 0.0..=1.0,
                _ => 1.0..=1.0,
            };
            let earlier = before.seed.map_or(0.0, |seed| seed.alpha);
            let towards_target = earlier.min(seed.alpha_target)..=earlier.max(seed.alpha_target);
            assert!(
                expected.contains(&seed.alpha) && towards_target.contains(&seed.alpha),
                "{before:?} {after:?}"
            );
            assert!(after.stage != Blending || seed.ramp_epochs_left > 0 || seed.alpha == seed.alpha_target);
        }
    }
}

fn assert_seven_epochs_of_cool_down(turns: &[Turn]) {
    for (epoch, turn) in turns.iter().enumerate() {
        for &(slot, ..) in turn.changes.iter().filter(|change| change.2 == Pruned) {
            let expected =
                [Pruned, Embargoed, Embargoed, Embargoed, Embargoed, Embargoed, Resetting, Dormant];
            assert!(
                turns[epoch + 1..]
                    .iter()
                    .zip(expected)
                    .all(|(later, stage)| later.slots[slot].stage == stage)
            );
            assert!(turn.slots[slot].seed.unwrap().age >= 3);
        }
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn the_lifecycle_holds_for_any_actions(script in scripts(), max_seeds in 0..5_usize, strict: bool, automatic: bool) {
        let settings = [format!("max_seeds={max_seeds}"), format!("gates={}", if strict { "Strict" } else { "Permissive" }), format!("auto_advance={automatic}")];
        let turns = play(&settings.each_ref().map(String::as_str), script, false);
        assert_only_drawn_transitions(&turns);
        assert_alpha_behaves(&turns);
        assert_seven_epochs_of_cool_down(&turns);
        for turn in &turns {
            prop_assert!(turn.slots.iter().filter(|slot| slot.seed.is_some()).count() <= max_seeds);
            let gated = strict && matches!(turn.action.op(), Op::Advance | Op::Fossilize);
            prop_assert!(turn.succeeded == turn.legal || gated && turn.legal, "{:?}", turn);
            prop_assert!(!(automatic && turn.legal && turn.action.op() == Op::Advance));
        }
    }

    #[test]
    fn the_lifecycle_holds_for_seeds_that_reshape_and_under_any_cap(script in scripts(), cap in 30..600_usize, automatic: bool, reuses: bool) {
        let settings = format!("max_parameters={cap} & auto_advance={automatic} & reuse_slots={reuses}");
        let turns = play(&["blueprints=[Norm, Widen, WidenSmall, Narrow, NarrowSmall, Deepen]", "host.widths=[4, 6, 8]", &settings], script, false);
        assert_only_drawn_transitions(&turns);
        assert_alpha_behaves(&turns);
        assert_seven_epochs_of_cool_down(&turns);
        for turn in &turns {
            let is_overruled = turn.forced.iter().any(|forced| forced.slot() == turn.action.slot());
            prop_assert!(turn.succeeded == turn.legal || is_overruled || turn.succeeded && turn.action.op() != Op::Germinate && cap < 202, "{:?}", turn);
            let blends = turn.slots.iter().flat_map(|slot| slot.seed).filter(|seed| seed.blueprint.reshapes()).map(|seed| seed.blend);
            prop_assert!(blends.into_iter().all(|blend| blend == Blend::Add));
        }
    }

    #[test]
    fn a_refused_action_changes_nothing(script in scripts()) {
        let observed = |drop_illegal| play(&[], script.clone(), drop_illegal).into_iter().map(|turn| turn.slots).collect::<Vec<_>>();
        prop_assert_eq!(observed(false), observed(true));
    }
}

/// A simulation that takes each action in its epoch.
pub(super) fn timetable(settings: &[&str], actions: Vec<(usize, Action)>) -> Simulation {
    let mut simulation = simulation(&scene(&[&["envs=1", "epochs=40"], settings].concat()));
    let due = move |situation: crate::Situation| {
        actions.iter().find(|(epoch, _)| *epoch == situation.signals.epoch).map_or(Action::Wait, |due| due.1)
    };
    simulation.set_controller(Scripted(due));
    simulation
}

const SOW: Action = Action::Germinate {
    slot: 1,
    blueprint: Blueprint::ConvLight,
    style: Style::LinearAdd,
    tempo: Tempo::Fast,
    target: Target::Full,
};

#[test]
fn ramps_take_their_first_step_at_once_and_a_falling_seed_is_frozen() {
    let prune = Action::Prune { slot: 1, speed: Speed::Medium, curve: Curve::Cosine };
    let mut simulation = timetable(&["auto_advance=true"], vec![(1, SOW), (7, prune)]);
    let (mut seen, mut weights) = (Vec::new(), Vec::new());
    for epoch in 1..=12 {
        simulation.run_epoch().unwrap();
        let slot = simulation.slots()[1];
        seen.push((slot.stage, slot.seed.map_or(0.0, |seed| (seed.alpha * 1e3).round())));
        weights.extend((6..=10).contains(&epoch).then(|| simulation.weights(Some(1)).clone()));
    }
    let rising = [
        (Dormant, 0.0),
        (Germinated, 0.0),
        (Training, 0.0),
        (Blending, 333.0),
        (Blending, 667.0),
        (Blending, 1e3),
        (Holding, 1e3),
    ];
    assert_eq!(
        seen,
        [&rising[..], &[905.0, 655.0, 345.0, 95.0].map(|alpha| (Blending, alpha)), &[(Pruned, 0.0)]].concat()
    );
    assert!(weights[0] != weights[1] && weights[1..].iter().all(|later| *later == weights[1]));
}

#[test]
fn retargeting_keeps_momentum_and_a_gate_exists_only_while_it_is_the_blend() {
    let retarget = |style, target| Action::SetAlphaTarget {
        slot: 1,
        style,
        target,
        speed: Speed::Instant,
        curve: Curve::Linear,
    };
    let [mut changed, mut plain] = [
        vec![
            (1, SOW),
            (8, retarget(Style::Gated, Target::Half)),
            (9, retarget(Style::LinearMultiply, Target::Most)),
        ],
        vec![(1, SOW)],
    ]
    .map(|actions| timetable(&["auto_advance=true"], actions));
    [&mut changed, &mut plain].into_iter().for_each(|simulation| simulation.run_epochs(8));
    let (gated, before) = (changed.weights(Some(1)).clone(), plain.weights(Some(1)).clone());
    assert_eq!(
        (&gated.values[..592], &gated.momentum[..592], gated.values.len()),
        (&before.values[..], &before.momentum[..], 592 + 81)
    );
    let facts = |simulation: &mut Simulation| {
        simulation.run_epoch().unwrap();
        simulation.slots()[1].seed.map(|seed| (seed.blend, seed.parameters, seed.alpha))
    };
    assert_eq!(
        [facts(&mut changed), facts(&mut changed)],
        [Some((Blend::Gate, 673, 0.5)), Some((Blend::Multiply, 592, 0.7))]
    );
}

#[test]
fn a_strict_gate_fails_a_legal_action_and_says_so() {
    let advance = Action::Advance { slot: 1 };
    let mut simulation =
        timetable(&["gates=Strict"], vec![(1, SOW), (2, advance), (4, advance), (5, advance)]);
    simulation.run_epochs(4);
    let seen = [(); 2].map(|()| {
        simulation.run_epoch().unwrap();
        (simulation.observations().situation(0).feedback.succeeded, simulation.slots()[1].stage)
    });
    assert_eq!(seen, [(false, Training), (true, Blending)]);
}

#[test]
fn a_schedule_keeps_the_baselines_timetable() {
    let events = simulation(&scene(&["envs=1", "epochs=16", GROW_ALL])).round_events();
    let first_epochs = |stage| {
        events
            .iter()
            .filter(|event| matches!(event.kind, Kind::Stage { to, .. } if to == stage))
            .map(|event| event.epoch + 1)
            .collect::<Vec<_>>()
    };
    assert_eq!([Training, Fossilized].map(first_epochs), [[3, 6, 9], [14, 15, 16]]);
}

#[test]
fn a_slots_second_seed_has_weights_of_its_own() {
    let prune = Action::Prune { slot: 1, speed: Speed::Instant, curve: Curve::Linear };
    let mut simulation = timetable(&[], vec![(1, SOW), (4, prune), (12, SOW)]);
    let [first, second] = [1, 11].map(|epochs| {
        simulation.run_epochs(epochs);
        simulation.weights(Some(1)).values.clone()
    });
    assert!(first.len() == second.len() && first != second);
}

#[test]
fn a_contribution_is_measured_on_its_epochs_until_the_seed_is_a_fossil() {
    let settings = [
        "auto_advance=true",
        "counterfactual_every=2",
        "training.batches_per_epoch=8",
        "data.validation=1000",
    ];
    let mut simulation = timetable(&settings, vec![(1, SOW), (8, Action::Fossilize { slot: 1 })]);
    simulation.run_epochs(2);
    // Epochs 3 to 10; the seed blends from 4.
    let seen = [(); 8].map(|()| {
        simulation.run_epoch().unwrap();
        simulation.slots()[1].seed.unwrap()
    });
    assert_eq!(seen[0].contribution_age, None);
    assert!(seen[1..].iter().map(|seed| seed.contribution_age.unwrap()).eq([0, 1, 0, 1, 0, 1, 2]));
    let [first, second, third, kept] = [1, 3, 5, 7].map(|at| seen[at].contribution);
    assert!(first != second && kept == third, "{seen:?}");
    let early = 0.3 * (second - first);
    assert_close(
        &[1, 3, 5].map(|at| seen[at].velocity),
        &[0.0, early, 0.7 * early + 0.3 * (third - second)],
        1e-5,
        "velocity",
    );
}

#[test]
fn previous_health_is_the_last_epochs() {
    let mut simulation = timetable(&["auto_advance=true"], vec![(1, SOW)]);
    simulation.run_epochs(3);
    simulation.world.query::<&mut GradientHealth>().single_mut(&mut simulation.world).unwrap().health = 0.4;
    simulation.run_epoch().unwrap();
    let seed = simulation.slots()[1].seed.unwrap();
    assert_eq!((seed.previous_health, seed.gradients.health), (0.4, 1.0));
}

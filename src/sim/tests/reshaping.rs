use esper_base::testing::assert_close;
use esper_network::Graph;

use super::lifecycle::timetable;
use super::*;
use crate::lifecycle::{Curve, Op, SeedStage, Speed, Style, Target, Tempo};
use crate::scene::Blueprint::{ConvLight, Deepen, Narrow, Norm, Widen, WidenSmall};
use crate::task::tests::backends::backends;
use crate::task::tests::reshaping::HOSTS;

const HOST: [&str; 2] = ["host=Cnn(widths: [4, 8, 16], kernel: 3)", "blueprints=[Norm, Widen, WidenSmall]"];

fn sow(slot: usize, blueprint: Blueprint, style: Style) -> Action {
    Action::Germinate { slot, blueprint, style, tempo: Tempo::Fast, target: Target::Full }
}

fn parameters(simulation: &mut Simulation) -> usize {
    simulation
        .task()
        .catalog
        .host
        .parameters()
        .strict_add_signed(simulation.outcomes().unwrap()[0].added_parameters)
}

#[test]
fn three_widenings_in_any_order_give_the_size_of_the_doubled_host() {
    let doubled = testing::task(&scene(&[HOST[0], "host.widths=[8, 16, 32]"])).catalog;
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let actions = (1..).zip(order.map(|slot| sow(slot, Widen, Style::LinearAdd))).collect();
        let mut simulation = timetable(&[HOST[0], HOST[1], "auto_advance=true"], actions);
        simulation.run_epochs(6);
        let network = simulation.networks().unwrap().remove(0);
        let sizes = [Graph::parameters, Graph::multiply_adds].map(|size| network.total(size));
        assert_eq!(sizes, [doubled.host.parameters(), doubled.host.multiply_adds()]);
        assert_eq!(parameters(&mut simulation), sizes[0]);
    }
}

#[test]
fn the_cap_closes_exactly_what_would_pass_it() {
    // The host has 1,702. Widen adds 1,456 in `mid`, and Norm 17 and a gate 81 more; WidenSmall adds 166 in `early`, and 144 between.
    let open = |cap: usize, action: Action| {
        let cap = format!("max_parameters={cap}");
        let mut simulation = timetable(
            &[HOST[0], HOST[1], "auto_advance=true", &cap],
            vec![(1, sow(1, Widen, Style::LinearAdd))],
        );
        simulation.run_epochs(if action.slot() == Some(1) && action.op() == Op::Germinate { 1 } else { 7 });
        simulation.observations().situation(0).masks.allows(action)
    };
    for (needed, action) in [
        (3_158, sow(1, Widen, Style::SigmoidAdd)),
        (1_800, sow(1, Norm, Style::Gated)),
        (3_468, sow(0, WidenSmall, Style::LinearAdd)),
        (3_167, sow(0, Norm, Style::LinearAdd)),
    ] {
        assert_eq!([needed - 1, needed].map(|cap| open(cap, action)), [false, true], "{action:?}");
    }
}

#[test]
fn every_controller_acts_legally_where_few_blueprints_fit() {
    let slots = r#"slots=[(name: "a", block: 0), (name: "b", block: 1)]"#;
    // The first slot has the data's channels, so only the second can widen.
    let host = "host=Layers([Residual([Conv(1)]), Relu, Conv(4), Relu, Mean, Linear(10)])";
    for controller in ["controller=Random", "controller=Heuristic", "controller=Ppo"] {
        let settings = [
            host,
            slots,
            "blueprints=[WidenSmall, Widen]",
            "max_parameters=150",
            "training.lr=1e-4",
            controller,
        ];
        let events = simulation(&scene(&settings)).round_events();
        let decisions = events.iter().filter_map(|event| match event.kind {
            Kind::Decision { action, succeeded, .. } => Some((action, succeeded)),
            _ => None,
        });
        let sown: Vec<_> = decisions
            .inspect(|(action, succeeded)| assert!(succeeded, "{controller}: {action:?}"))
            .filter_map(|(action, _)| match action {
                Action::Germinate { slot, blueprint, .. } => Some((slot, blueprint)),
                _ => None,
            })
            .collect();
        assert!(
            !sown.is_empty() && sown.iter().all(|&seed| seed == (1, WidenSmall)),
            "{controller}: {sown:?}"
        );
    }
}

#[test]
fn blueprints_past_the_first_thirteen_have_an_index_only_where_they_are_offered() {
    let own = r#"Custom("own", [Conv()])"#;
    for (offers, blueprint, index) in [
        ("Widen, WidenSmall", WidenSmall, 14),
        ("WidenSmall", WidenSmall, 13),
        (&format!("{own}, Widen"), Blueprint::custom("own"), 14),
    ] {
        let offers = format!("blueprints=[{offers}]");
        let mut simulation = timetable(&[&offers], vec![(1, sow(2, blueprint, Style::LinearAdd))]);
        simulation.run_epochs(2);
        assert_eq!(simulation.observations().blueprints(), [-1, -1, index]);
        let step = &simulation.episodes()[0].steps[0];
        assert_eq!((i64::from(step.choices[2]), step.masks[2]), (index, (2 << index) - (1 << 13)));
    }
}

fn widths(simulation: &mut Simulation) -> Vec<usize> {
    let (extent, catalog) = (simulation.extents().unwrap().remove(0), &simulation.task().catalog);
    (0..catalog.slots.len()).map(|slot| catalog.channels_at(slot, &extent.units)).collect()
}

fn decisions(events: &[Event]) -> impl Iterator<Item = (usize, Action, bool, bool)> {
    events.iter().filter_map(|event| match event.kind {
        Kind::Decision { action, succeeded, forced, .. } if action != Action::Wait => {
            Some((event.epoch, action, succeeded, forced))
        }
        _ => None,
    })
}

#[test]
fn a_seed_in_training_learns_and_changes_no_bit_of_its_host_on_any_back_end() {
    for (((host, backend), init), optimizer) in HOSTS
        .into_iter()
        .flat_map(|host| backends().map(move |backend| (host, backend)))
        .zip(["GradMax", "Net2Net", "Paired"].iter().cycle())
        .flat_map(|case| {
            ["training.optimizer=AdamW", "training.optimizer=Muon"].map(|optimizer| (case, optimizer))
        })
    {
        let init = format!("channel_init={init}");
        let settings =
            [host, &[backend, "slots=Everywhere", "blueprints=None", optimizer, "training.lr=0.01", &init]]
                .concat();
        let mut plain = timetable(&settings, vec![]);
        plain.run_epochs(4);
        let expected = plain.networks().unwrap().remove(0).host;
        for blueprint in [Widen, Narrow, Deepen] {
            let mut seeded = timetable(
                &settings,
                vec![(1, sow(1, blueprint, Style::LinearAdd)), (2, Action::Advance { slot: 1 })],
            );
            seeded.run_epochs(4);
            let SlotView { stage, seed } = seeded.slots()[1];
            let (host, gradients) = (seeded.networks().unwrap().remove(0).host, seed.unwrap().gradients);
            assert!(
                stage == SeedStage::Training && gradients.norm > 0.0 && host == expected,
                "{settings:?} {blueprint:?}"
            );
            let learnt = seeded.weights(None).momentum.iter().filter(|&&momentum| momentum != 0.0).count();
            assert_eq!(
                learnt > expected.momentum.iter().filter(|&&momentum| momentum != 0.0).count(),
                blueprint != Narrow
            );
        }
    }
}

#[test]
fn a_narrowing_finds_the_channels_that_nothing_reads() {
    let mut simulation = timetable(
        &[HOST[0], "blueprints=[Narrow]", "auto_advance=true", "training.lr=1e-9"],
        vec![(1, sow(2, Narrow, Style::LinearAdd))],
    );
    simulation.run_epochs(1);
    let head = simulation
        .task()
        .catalog
        .host
        .tensors
        .iter()
        .find(|tensor| tensor.name == "head.linear.weight")
        .unwrap()
        .range
        .clone();
    simulation.weights(None).values[head].iter_mut().step_by(2).for_each(|weight| *weight *= 1e-4);
    simulation.run_epochs(6);
    let kept = simulation.networks().unwrap().remove(0).host.values;
    assert_eq!(widths(&mut simulation), [4, 8, 8]);
    assert!(kept[kept.len() - 90..][..80].iter().filter(|weight| weight.abs() < 1e-4).count() < 2);
}

#[test]
fn a_widening_that_is_pruned_is_frozen_and_the_channels_of_a_pruned_narrowing_come_back() {
    // Each changes 8 channels, which have 84 weights each.
    for (blueprint, speed, width) in [(WidenSmall, Speed::Slow, 24), (Narrow, Speed::Instant, 8)] {
        let actions = vec![
            (1, sow(2, blueprint, Style::LinearAdd)),
            (8, Action::Prune { slot: 2, speed, curve: Curve::Linear }),
        ];
        let mut simulation =
            timetable(&[HOST[0], "blueprints=[Narrow, WidenSmall]", "auto_advance=true"], actions);
        simulation.run_epochs(7);
        assert_eq!(
            (widths(&mut simulation)[2], simulation.slots()[2].seed.unwrap().parameters),
            (width, 8 * 84)
        );
        simulation.run_epochs(usize::from(blueprint == WidenSmall));
        let before = simulation.weights(None).values.clone();
        simulation.run_epochs(1);
        let still =
            simulation.weights(None).values.iter().zip(before).filter(|(now, then)| **now == *then).count();
        simulation.run_epochs(8);
        assert_eq!((still, widths(&mut simulation)), (8 * 84, vec![4, 8, 16]), "{blueprint:?}");
    }
}

#[test]
fn net2net_copies_take_over_half_of_their_originals_and_give_it_back() {
    let prune = Action::Prune { slot: 1, speed: Speed::Instant, curve: Curve::Linear };
    let settings = [
        HOST[0],
        HOST[1],
        "auto_advance=true",
        "training.lr=1e-9",
        "training.norm_momentum=1e-9",
        "channel_init=Net2Net",
    ];
    let mut simulation = timetable(&settings, vec![(1, sow(1, Widen, Style::LinearAdd)), (7, prune)]);
    let logits = [1, 4, 2].map(|epochs| {
        simulation.run_epochs(epochs);
        let network = simulation.networks().unwrap().remove(0);
        (widths(&mut simulation)[1], simulation.task().trainer.logits(network.borrowed()))
    });
    assert_eq!(logits.each_ref().map(|own| own.0), [8, 16, 8]);
    assert_close(&logits[1].1, &logits[0].1, 0.02, "widened");
    assert_close(&logits[2].1, &logits[0].1, 1e-5, "pruned");
}

#[test]
fn a_branch_follows_the_width_of_its_slot() {
    let slots = r#"slots=[(name: "a", block: 1), (name: "b", block: 1)]"#;
    let actions = vec![
        (1, sow(0, ConvLight, Style::Gated)),
        (7, sow(1, Widen, Style::LinearAdd)),
        (13, Action::Fossilize { slot: 1 }),
    ];
    let mut simulation = timetable(
        &[
            HOST[0],
            slots,
            "blueprints=[ConvLight, Widen]",
            "auto_advance=true",
            "training.optimizer=AdamW",
            "training.lr=0.01",
        ],
        actions,
    );
    simulation.run_epochs(6);
    let before = simulation.weights(Some(0)).clone();
    simulation.run_epochs(8);
    let after = simulation.weights(Some(0)).clone();
    assert_eq!([before.values.len(), after.values.len()], [9 * 64 + 16 + 81, 9 * 256 + 32 + 145]);
    assert_eq!(
        (before.gate.start, after.gate.start, after.steps),
        (Some(592), Some(2_336), before.steps + 8)
    );
    assert_eq!(simulation.networks().unwrap()[0].total(Graph::parameters), parameters(&mut simulation));
}

#[test]
fn a_rollback_in_the_middle_of_an_edit_restores_the_host_as_it_was_without_the_seeds() {
    let mut simulation = simulation(&scene(&[HOST[0], "envs=1", "epochs=30", "controller=Rescale(2)"]));
    simulation.run_epochs(3);
    let healthy = simulation.networks().unwrap().remove(0).host;
    simulation.weights(None).values.fill(f32::NAN);
    simulation.run_epochs(1);
    let restored = simulation.weights(None).clone();
    assert_eq!(
        (restored.values, restored.statistics, simulation.census().1),
        (healthy.values, healthy.statistics, 1)
    );
    // The rule tries again once the slots have cooled down.
    simulation.run_round().unwrap();
    assert_eq!(widths(&mut simulation), [8, 16, 32]);
}

#[test]
fn rescale_acts_on_every_slot_at_once_by_the_shortest_way_and_reaches_its_scale() {
    let play = |settings: &[&str]| {
        let mut simulation = simulation(&scene(
            &[&["host=ResNet(widths: [4, 10], blocks: 1)", "envs=1", "epochs=30"], settings].concat(),
        ));
        let events = simulation.round_events();
        assert!(decisions(&events).all(|(.., succeeded, forced)| succeeded && !forced), "{settings:?}");
        let epochs: Vec<usize> = decisions(&events).map(|decision| decision.0).collect();
        (
            widths(&mut simulation),
            epochs.chunk_by(|a, b| a == b).map(|all| (all[0], all.len())).collect::<Vec<_>>(),
            simulation,
        )
    };
    let (doubled, epochs, _) = play(&["controller=Rescale(2)"]);
    assert_eq!((doubled, epochs), (vec![8, 8, 20, 20], [3, 4, 7, 8].map(|epoch| (epoch, 4)).into()));
    let (widened, epochs, _) =
        play(&["controller=Rescale(2.5, from: 0.2, until: 0.5, steps: 2)", "auto_advance=true"]);
    assert_eq!((widened, epochs), (vec![10, 10, 25, 25], [6, 11, 15, 20].map(|epoch| (epoch, 4)).into()));
    let (halved, _, mut simulation) = play(&["controller=Rescale(0.5)"]);
    let (outcome, start) = (simulation.outcomes().unwrap()[0], simulation.host_parameters() as f32);
    assert_eq!(halved, [2, 2, 5, 5]);
    assert_close(
        &[outcome.score - outcome.accuracy],
        &[2.0 * (start / parameters(&mut simulation) as f32).ln()],
        1e-4,
        "rent",
    );
    for (cap, measure, limit) in [
        ("max_parameters", Graph::parameters as fn(&Graph) -> usize, 9_000),
        ("max_parameters", Graph::parameters, 600),
        ("max_multiply_adds", Graph::multiply_adds, 400_000),
        ("max_multiply_adds", Graph::multiply_adds, 50_000),
        ("max_activations", Graph::peak_activations, 6_000),
        ("max_activations", Graph::peak_activations, 800),
    ] {
        let size =
            play(&["controller=Rescale", &format!("{cap}={limit}")]).2.networks().unwrap()[0].total(measure);
        assert!((limit * 3 / 4..=limit).contains(&size), "{cap}={limit}: {size}");
    }
}

#[test]
fn the_engine_narrows_what_a_controller_leaves_above_a_cap_and_says_so() {
    for controller in ["Static", "Heuristic", "Ppo"] {
        let controller = format!("controller={controller}");
        let mut simulation = simulation(&scene(&[
            HOST[0],
            "blueprints=None",
            "epochs=24",
            "max_parameters=500",
            "gates=Strict",
            "max_seeds=1",
            &controller,
        ]));
        let events = simulation.round_events();
        assert!(
            simulation.networks().unwrap().iter().all(|network| network.total(Graph::parameters) <= 500),
            "{controller}"
        );
        assert!(decisions(&events).any(|(_, action, _, forced)| forced && action.op() == Op::Fossilize));
        assert!(decisions(&events).all(|(.., succeeded, forced)| succeeded || !forced));
    }
}

#[test]
fn a_controllers_actions_in_one_epoch_take_a_slot_each_and_share_the_cap() {
    struct Greedy;
    impl Controller for Greedy {
        fn decide(&mut self, _: &Observations) -> Result<Vec<Decision>> {
            let all = [(0, Widen), (0, Norm), (1, Widen), (2, Norm)].map(|(slot, blueprint)| {
                Decision::new(sow(slot, blueprint, Style::LinearAdd), "all at once")
            });
            Ok(Vec::from_iter(all.into_iter().reduce(Decision::and)))
        }
    }
    let mut simulation = simulation(&scene(&[HOST[0], HOST[1], "envs=1", "max_parameters=3200"]));
    simulation.set_controller(Greedy);
    simulation.run_epochs(1);
    assert!(decisions(simulation.events()).map(|decision| decision.2).eq([true, false, false, true]));
}

#[test]
fn a_schedule_may_use_a_slot_again_if_its_fossils_leave() {
    let twice = r#"controller=Schedule([(slot: "mid", blueprint: Widen), (slot: "mid", blueprint: Deepen), (slot: "mid", blueprint: NarrowSmall)])"#;
    let mut simulation = simulation(&scene(&[HOST[0], "envs=1", "epochs=40", "reuse_slots=true", twice]));
    simulation.run_round().unwrap();
    assert_eq!((widths(&mut simulation), simulation.slots()[1].stage), (vec![4, 12, 16], SeedStage::Dormant));
    // The block is as wide inside as its slot was then.
    assert_eq!(parameters(&mut simulation), 1_702 + 4 * (36 + 2 + 144) + 2 * 9 * 12 * 16 + 2 * (16 + 12));
}

#[test]
fn muon_trains_a_host_through_a_doubling_and_a_halving_as_well_as_one_that_keeps_its_shape() {
    let accuracy = |widths_then: &str, controller: &str| {
        let host = format!("host=Cnn(widths: {widths_then}, kernel: 3)");
        let recipe = "training=(batch_size: 32, batches_per_epoch: 16, optimizer: Muon)";
        let mut simulation =
            simulation(&scene(&[&host, recipe, "envs=1", "epochs=30", "data.validation=500", controller]));
        let accuracy = simulation.run_round().unwrap()[0].accuracy;
        assert_eq!((widths(&mut simulation), simulation.census().1), (vec![8, 8, 16], 0));
        accuracy
    };
    let plain = accuracy("[8, 8, 16]", "controller=Static");
    let reshaped =
        [accuracy("[4, 4, 8]", "controller=Rescale(2)"), accuracy("[16, 16, 32]", "controller=Rescale(0.5)")];
    assert!(plain > 78.0 && reshaped.iter().all(|&own| own > plain - 3.0), "{plain} {reshaped:?}");
}

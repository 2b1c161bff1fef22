use esper_network::Graph;

use super::lifecycle::timetable;
use super::*;
use crate::lifecycle::{Curve, Op, Speed, Style, Target, Tempo};
use crate::scene::Blueprint::{Norm, Widen, WidenSmall};

const HOST: [&str; 2] = ["host=Cnn(widths: [4, 8, 16], kernel: 3)", "blueprints=[Norm, Widen, WidenSmall]"];

fn sow(slot: usize, blueprint: Blueprint, style: Style) -> Action {
    Action::Germinate { slot, blueprint, style, tempo: Tempo::Fast, target: Target::Full }
}

fn parameters(simulation: &mut Simulation) -> usize {
    simulation.task().catalog.host.parameters() + simulation.outcomes().unwrap()[0].added_parameters
}

#[test]
fn three_widenings_in_any_order_give_the_size_of_the_doubled_host() {
    let doubled = testing::task(&scene(&[HOST[0], "host.widths=[8, 16, 32]"])).catalog;
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let actions = (1..).zip(order.map(|slot| sow(slot, Widen, Style::LinearAdd))).collect();
        let mut simulation = timetable(&[HOST[0], HOST[1], "auto_advance=true"], actions);
        simulation.run_epochs(6);
        let network = simulation.networks().unwrap().remove(0);
        let sizes = [Graph::parameters, Graph::multiply_adds]
            .map(|size| simulation.task().catalog.total(&network, size));
        assert_eq!(sizes, [doubled.host.parameters(), doubled.host.multiply_adds()]);
        assert_eq!(parameters(&mut simulation), sizes[0]);
    }
}

#[test]
fn a_seed_keeps_what_it_has_learnt_as_its_source_comes_and_goes() {
    let prune = Action::Prune { slot: 0, speed: Speed::Instant, curve: Curve::Linear };
    let (first, source) = ((1, sow(1, Widen, Style::Gated)), (6, sow(0, WidenSmall, Style::LinearAdd)));
    let [mut joined, mut alone] = [
        vec![first, (2, Action::Advance { slot: 1 }), (3, Action::Advance { slot: 1 }), source, (9, prune)],
        vec![first, (2, Action::Advance { slot: 1 }), (3, Action::Advance { slot: 1 })],
    ]
    .map(|actions| timetable(&[HOST[0], HOST[1], "training.optimizer=AdamW", "training.lr=0.01"], actions));
    [&mut joined, &mut alone].into_iter().for_each(|simulation| simulation.run_epochs(8));
    // The source never blends, so the two differ only in the idle link, and no export has that.
    assert_eq!(joined.weights(Some(1)).values.len(), alone.weights(Some(1)).values.len() + 8 * 2 * 9);
    assert!(!joined.slots()[1].seed.unwrap().gradients.vanishing);
    let exported = joined.networks().unwrap().remove(0).seeds.remove(0).weights;
    esper_base::testing::assert_close(&exported.values, &alone.weights(Some(1)).values, 1e-4, "exported");
    [&mut joined, &mut alone].into_iter().for_each(|simulation| simulation.run_epochs(2));
    let (after, expected) = (joined.weights(Some(1)).clone(), alone.weights(Some(1)).clone());
    assert_eq!((after.steps, after.gate), (expected.steps, expected.gate));
    esper_base::testing::assert_close(&after.values, &expected.values, 1e-4, "values");
    esper_base::testing::assert_close(&after.variance, &expected.variance, 1e-4, "Adam's state");
}

#[test]
fn the_cap_closes_exactly_what_would_pass_it() {
    // The host has 1,702. Widen adds 1,456 in `mid` and a gate 145; WidenSmall adds 166 in `early`, and 144 between.
    let open = |cap: usize, action: Action| {
        let cap = format!("max_parameters={cap}");
        let mut simulation = timetable(
            &[HOST[0], HOST[1], "auto_advance=true", &cap],
            vec![(1, sow(1, Widen, Style::LinearAdd))],
        );
        simulation.run_epochs(if action.slot() == Some(1) && action.op() == Op::Germinate { 1 } else { 7 });
        simulation.observations().situation(0).masks.allows(action)
    };
    let (speed, curve) = (Speed::Instant, Curve::Linear);
    let gate = Action::SetAlphaTarget { slot: 1, style: Style::Gated, target: Target::Full, speed, curve };
    for (needed, action) in [
        (3_158, sow(1, Widen, Style::LinearMultiply)),
        (3_303, sow(1, Widen, Style::Gated)),
        (3_303, gate),
        (3_468, sow(0, WidenSmall, Style::LinearAdd)),
        (3_167, sow(0, Norm, Style::LinearAdd)),
    ] {
        assert_eq!([needed - 1, needed].map(|cap| open(cap, action)), [false, true], "{action:?}");
    }
}

#[test]
fn every_controller_acts_legally_where_few_blueprints_fit() {
    let slots = r#"slots=[(name: "a", block: 0), (name: "b", block: 1)]"#;
    // Two branches meet before the first slot, so only the second can widen.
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

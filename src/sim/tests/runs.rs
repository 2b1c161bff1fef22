use esper_base::testing::assert_close;
use esper_base::threads::with_threads;
use esper_data::Part;
use serde_json::Value;

use super::*;
use crate::sim::resources::Feed;
use crate::task::Devices;

#[test]
fn discounted_rewards_add_up_to_the_final_score_less_a_constant() {
    for controller in ["controller=Random", "controller=Static", GROW_ALL] {
        let scene =
            scene(&[controller, "envs=4", "epochs=20", "ppo.gamma=0.9", "reward.contribution_weight=0.25"]);
        let mut simulation = simulation(&scene);
        simulation.run_epoch().unwrap();
        let starts = simulation.outcomes().unwrap();
        let ends = simulation.run_round().unwrap();
        for ((episode, start), end) in simulation.episodes().iter().zip(starts).zip(ends) {
            let total = episode.steps.iter().rev().fold(0.0, |later, step| step.reward + 0.9 * later);
            assert_eq!(episode.steps.len(), 19);
            assert_close(&[10.0 * total + start.accuracy], &[0.9_f32.powi(19) * end.score], 1e-4, controller);
        }
    }
}

#[test]
fn test_data_changes_no_decision() {
    let scene = scene(&["controller=Ppo"]);
    let [original, altered] = [0, 1].map(|shift| {
        let mut data = testing::data(&scene);
        let test = &mut data.parts[Part::Test as usize];
        test.inputs.iter_mut().for_each(|pixel| *pixel >>= shift);
        test.labels.rotate_left(shift);
        let mut simulation = Simulation::assemble(
            scene.clone(),
            testing::task_on(&scene, data, Devices::cpu()),
            controller_for(&scene).unwrap(),
        );
        (simulation.round_events(), simulation.test().unwrap(), simulation.round_events())
    });
    assert_eq!((original.0, original.2), (altered.0, altered.2));
    assert_ne!(original.1, altered.1);
}

#[test]
fn controllers_meet_the_same_hosts_and_batches_whatever_they_grow() {
    let [mut growing, mut still] =
        [&[GROW_ALL, "envs=3"][..], &[]].map(|settings| simulation(&scene(settings)));
    [&mut growing, &mut still].into_iter().for_each(|simulation| simulation.run_epochs(3));
    assert_eq!(*growing.weights(None), *still.weights(None));
    assert_ne!(still.observations().row(0), still.observations().row(1));
    let next_batches = |simulation: &mut Simulation, epochs| {
        simulation.run_epochs(epochs);
        simulation.world.resource_mut::<Feed>().0.take(16)
    };
    let batches = next_batches(&mut growing, 8);
    assert_eq!(batches, next_batches(&mut still, 8));
    assert_ne!(batches, next_batches(&mut still, 12), "the next round has its own");
    still.skip_to(1, true);
    assert_ne!(batches, next_batches(&mut still, 11), "an unseen round has its own");
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn neither_threads_nor_the_order_of_slots_change_anything() {
    let reversed = r#"slots=[(name: "late", block: 2), (name: "early", block: 0), (name: "mid", block: 1)]"#;
    for kernels in ["engine.kernels=Auto", "engine.kernels=Libtorch"] {
        let run = |threads, more: &[&str]| {
            let scene = scene(
                &[&["controller=Ppo", "envs=20", "ppo.minibatches=1", "ppo.passes=2", kernels], more]
                    .concat(),
            );
            with_threads(threads, || Ok(fingerprint(&scene))).unwrap()
        };
        assert!(run(1, &[]) == run(3, &[reversed]), "{kernels}");
    }
}

#[test]
fn any_number_of_slots_works_and_rounds_leave_nothing_behind() {
    let many: Vec<_> = (0..64)
        .map(|slot| format!(r#"(name: "{slot}", block: {}, before_pool: {})"#, slot % 3, slot % 2 == 0))
        .collect();
    for count in [0, 1, 64] {
        let mut simulation =
            simulation(&scene(&["controller=Ppo", &format!("slots=[{}]", many[..count].join(","))]));
        simulation.run_round().unwrap();
        assert_eq!(simulation.observations().features().len(), 2 * (31 + 30 * count));
        assert!(simulation.update().unwrap().optimizer_steps > 0);
        simulation.set_controller(Scripted(|_: crate::Situation| Action::Wait));
        simulation.run_epoch().unwrap();
        assert_eq!(
            simulation.world.query::<AnyOf<(&Place, &Parameters)>>().iter(&simulation.world).count(),
            2 * (1 + count)
        );
    }
}

#[test]
fn added_systems_run_in_order_and_an_ambiguous_pair_is_an_error() {
    #[derive(Resource, Default)]
    struct Trace(Vec<&'static str>);
    let note = |name| move |mut trace: ResMut<Trace>| trace.0.push(name);
    let mut simulation = simulation(&scene(&[]));
    simulation.world_mut().init_resource::<Trace>();
    simulation.add_systems(EpochSet::Act, note("second"));
    simulation.add_systems(EpochSet::Act, note("third"));
    simulation.add_systems(EpochSet::Train, note("first"));
    simulation.run_epoch().unwrap();
    assert_eq!(simulation.world().resource::<Trace>().0, ["first", "second", "third"]);
    simulation.add_systems(EpochSet::Act, (note("a"), note("b")));
    assert!(simulation.run_epoch().unwrap_err().to_string().contains("no clear order"));
}

/// Everything that two rounds show.
fn fingerprint(scene: &Scene) -> String {
    let mut simulation = simulation(scene);
    let rounds = [(); 2].map(|()| format!("{:?} {:?}", simulation.round_events(), simulation.update()));
    rounds.concat()
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn every_scene_field_has_an_effect() {
    let growing = [GROW_ALL];
    let learning = [
        "controller=Ppo",
        "epochs=6",
        "ppo.entropy_anneal_updates=1",
        "ppo.passes=2",
        "ppo.lr=0.003",
        "ppo.target_kl=9",
    ];
    let libtorch = [GROW_ALL, "engine.kernels=Libtorch", "host.kernel=3", "engine.cohort=2"];
    let of_hosts = "seed=1 envs=3 epochs=13 data.validation=41 data.augment=true host.widths=[4,8,8] host.kernel=3 max_seeds=1 max_parameters=700 gates=Strict \
        auto_advance=true counterfactual_every=2 training.batch_size=17 training.batches_per_epoch=2 training.lr=0.2 training.optimizer=AdamW training.optimizer=Muon training.identity_start=true \
        training.lr_schedule=Cosine training.lr_schedule=Step data.size=9 training.momentum=0.5 training.weight_decay=0.1 training.max_grad_norm=0.1 training.norm_momentum=0.9 \
        controller=Random reward.family=Loss reward.rent=9 reward.contribution_weight=9 reward.stage_weight=9 engine.amp=true \
        engine.kernels=Libtorch telemetry.events=Decisions telemetry.every=3 interim_validation=20 training.batches_by_epoch=[2] \
        data.classes=[\"Bag\",\"Coat\"] data.stratify=true data.balance=1 training.label_smoothing=0.3";
    let of_ppo = r#"ppo.lr=1e-5 ppo.gamma=0.5 ppo.lambda=0.5 ppo.clip=0.001 ppo.passes=1 ppo.minibatches=1 ppo.entropy=0.9 ppo.entropy_floor=0.0001
        ppo.entropy_anneal_updates=5 ppo.value_weight=9 ppo.value_clip=0.001 ppo.max_grad_norm=0.0001 ppo.target_kl=1e-9 ppo.episode_end=Truncated
        ppo.op_baseline=Sampled ppo.peer_baseline=false ppo.normalize_observations=false ppo.prior=0
        ppo.policy=PerSlot ppo.lr_anneal_updates=1 ppo.relative_returns=true slots=[(name:"a",block:1)]"#;
    let by_the_commands_tests = "format rounds envs_per_task ppo.init_policy ppo.init_temperature telemetry.record training.teacher training.host_lr_scale";
    let by_the_readers = "data.source data.resize data.layout data.skip_unreadable data.group data.steps data.axes data.jitter";
    let on_a_gpu = "engine.deterministic engine.tf32";
    let mut covered: Vec<_> = [by_the_commands_tests, by_the_readers, on_a_gpu]
        .into_iter()
        .flat_map(str::split_whitespace)
        .collect();
    let one_seed =
        [r#"slots=[(name:"a",block:1)]"#, r#"controller=Schedule([(slot:"a",blueprint:ConvLight)])"#];
    let of_one_seed = r#"slots=[(name:"a",block:0)] slots=[(name:"a",block:1,before_pool:true)]
        controller=Schedule([(slot:"a",blueprint:ConvLight,from_epoch:3)])"#;
    let of_text = "host.dim=8 host.layers=4 host.heads=3 host.context=7";
    for (base, settings) in [
        (&growing[..], of_hosts),
        (&learning, of_ppo),
        (&libtorch, "engine.cohort=1"),
        (&one_seed, of_one_seed),
        (&testing::TEXT, of_text),
        (&["data.augment=true"], "data.shift=1 data.flip=false data.zoom=2"),
        (
            &["data.augment=true", "data.classes=[\"Bag\",\"Coat\"]", "training.batches_per_epoch=8"],
            "training.alternate_flips=true",
        ),
        (&[r#"controller=Schedule([(slot:"early",blueprint:Widen)])"#], "max_activations=1600"),
        (&["controller=Random"], "blueprints=[Norm]"),
        (
            &[r#"controller=Schedule([(slot:"mid",blueprint:Widen)])"#],
            "reuse_slots=true channel_init=Random channel_init=Paired channel_init=Net2Net channel_init=GradMax max_multiply_adds=5000",
        ),
        (
            &["epochs=24", "controller=Rescale(2,steps:2)"],
            "controller.scale=3 controller.from=0.2 controller.until=0.6 controller.steps=1",
        ),
        (&["training.lr_schedule=Step"], "training.lr_drops=[0.1]"),
        (&["host=ResNet(widths:[2,3],blocks:1)"], "host.blocks=2 host.widths=[3,3]"),
        (&["host=Mlp(widths:[5])"], "host.widths=[6]"),
    ] {
        let unchanged = fingerprint(&scene(base));
        for setting in settings.split_whitespace() {
            assert!(
                fingerprint(&scene(&[base, &[setting]].concat())) != unchanged,
                "{setting} has no effect"
            );
            covered.extend(setting.split('=').next());
        }
    }
    for (group, value) in Scene::default().to_tree().unwrap().as_object().unwrap() {
        let keys = match value.get("Cnn").unwrap_or(value) {
            Value::Object(fields) => fields.keys().map(|field| format!("{group}.{field}")).collect(),
            _ => vec![group.clone()],
        };
        assert!(keys.iter().all(|key| covered.contains(&key.as_str())), "one of {keys:?} is not tried");
    }
}

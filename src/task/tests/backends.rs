use esper_base::random::{Key, Purpose};
use esper_base::testing::assert_close;
use esper_data::{Part, Pick};
use esper_kernels::{Evaluation, dropout};
use esper_network::backend::{Effect, Epoch, Pass, Trained, effects, passes_for};
use esper_network::{Graft, HostKind, Network, Role, SeedKey, Weights};

use crate::lifecycle::Blend;
use crate::scene::{Blueprint, Scene};
use crate::task::{Devices, HAS_LIBTORCH, Task, gpu_count};
use crate::testing::{self, GPU_KERNELS, HOSTS, LIBTORCH_ON_GPU, MATRIX_UNITS, TEXT, scene};

pub(crate) const BACKENDS: [&str; 2] = ["engine.kernels=Auto", "engine.kernels=Libtorch"];

/// Those that this build has. The last is libtorch on a card, or else the imitated matrix units, which do not round.
pub(crate) fn backends() -> impl Iterator<Item = &'static str> {
    let last = if gpu_count() > 0 { LIBTORCH_ON_GPU } else { MATRIX_UNITS };
    BACKENDS.into_iter().chain([GPU_KERNELS, last]).take(if HAS_LIBTORCH { 4 } else { 1 })
}

/// Every back end but the reference, which is libtorch on the CPU.
pub(crate) fn checked_backends() -> impl Iterator<Item = &'static str> {
    backends().filter(|&backend| backend != BACKENDS[1])
}

/// A scene for each kind of host on each back end, with its name.
fn everywhere(settings: &[&str]) -> Vec<(String, Scene)> {
    let pairs = HOSTS
        .into_iter()
        .flat_map(|host| backends().map(move |backend| [host, &[backend], settings].concat()));
    pairs.map(|settings| (settings.join(" "), scene(&settings))).collect()
}

type Owned = Network<Weights>;

pub(crate) fn network(task: &Task, env: usize, seeds: &[(usize, Blueprint, Blend, Role, f32)]) -> Owned {
    let episode = Key { env, ..Key::of_run(7) };
    let graft = |&(slot, blueprint, blend, role, alpha): &(usize, Blueprint, Blend, Role, f32)| {
        let key = SeedKey::new(slot, blueprint, blend);
        let [graph, bare] =
            [blend, Blend::Add].map(|blend| task.catalog.branch(SeedKey { blend, ..key }).clone());
        let weights = Weights::new(&graph, episode.stream(Purpose::SeedWeights { slot, count: 0 }));
        Graft { key, graph, bare, role, alpha, weights }
    };
    let host = Weights::new(&task.catalog.host, episode.stream(Purpose::HostWeights));
    Network {
        seeds: seeds.iter().map(graft).collect(),
        ..Network::alone(env, task.catalog.host.clone(), host)
    }
}

pub(crate) fn train(task: &Task, scene: &Scene, networks: &mut [Owned]) -> Vec<Trained> {
    let labels = &task.data.part(Part::Train).labels;
    let examples = scene.training.batch_size * scene.training.batches(1, labels.len());
    train_on(task, scene, networks, &scene.batches(Key::of_run(7), &task.data).take(examples))
}

const NOISE: u32 = 7;

/// The key of a dropout `node`'s mask, in the host or a slot, on the first batch of [`train_on`].
pub(crate) fn first_mask(env: usize, slot: Option<usize>, node: usize) -> u32 {
    dropout::narrowed(dropout::key(NOISE, env, slot, 0), node)
}

pub(crate) fn train_on(task: &Task, scene: &Scene, networks: &mut [Owned], picks: &[Pick]) -> Vec<Trained> {
    let rule = scene.training.step_rule(scene.training.lr);
    let epoch = Epoch { picks, targets: &[], rule, noise: NOISE, keeps_gradient: true };
    let reports = task.trainer.train(networks.iter_mut().map(Network::lent).collect(), &epoch).unwrap();
    networks.iter_mut().flat_map(Network::weights_mut).for_each(|weights| weights.fetch().unwrap());
    reports
}

/// The network with its seeds in `off`, and its isolated ones, left out.
pub(crate) fn without(network: &Owned, off: Pass) -> Network<&Weights> {
    let mut kept = network.borrowed();
    kept.seeds.retain(|seed| seed.role != Role::Isolated && off >> seed.key.slot & 1 == 0);
    kept
}

pub(super) fn validate(task: &Task, networks: &[Owned], passes: &[Pass]) -> Vec<Vec<Evaluation>> {
    task.trainer
        .evaluate(
            networks.iter().map(|network| (without(network, 0), passes.to_vec())).collect(),
            Part::Validation,
        )
        .unwrap()
}

pub(crate) fn every_seed(kind: HostKind) -> impl Iterator<Item = (Blueprint, Blend)> {
    Blueprint::branches(kind).flat_map(|blueprint| Blend::ALL.iter().map(move |&blend| (blueprint, blend)))
}

/// Hosts that between them hold every blueprint, blend and role, and one with no seed.
pub(super) fn mixed(task: &Task, scene: &Scene) -> Vec<Owned> {
    let keys: Vec<_> = every_seed(scene.host_kind()).collect();
    let seeds = |env: usize| {
        let seed = |slot: usize| {
            let (blueprint, blend) = keys[(env + 8 * slot) % keys.len()];
            let role = [Role::Blended, Role::Isolated, Role::Blended, Role::Frozen][(env / 3 + slot) % 4];
            (
                slot,
                blueprint,
                if role == Role::Isolated { Blend::Add } else { blend },
                role,
                0.3 + 0.2 * slot as f32,
            )
        };
        (0..scene.slots.len())
            .filter(|slot| env > 0 && !(env + slot).is_multiple_of(5))
            .map(seed)
            .collect::<Vec<_>>()
    };
    (0..scene.envs).map(|env| network(task, env, &seeds(env))).collect()
}

/// Everything that training and validating show of each network.
pub(super) fn figures(task: &Task, scene: &Scene, mut networks: Vec<Owned>) -> Vec<[Vec<f32>; 5]> {
    let reports = train(task, scene, &mut networks);
    let evaluations = validate(task, &networks, &passes_for(&[0, 1]));
    let of = |((network, report), evaluations): ((&Owned, Trained), Vec<Evaluation>)| {
        let all = || [&network.host].into_iter().chain(network.seeds.iter().map(|seed| &seed.weights));
        [
            evaluations.iter().map(|evaluation| evaluation.loss()).chain([report.loss]).collect(),
            [report.host_norms, report.seed_norms.concat()].concat(),
            all().flat_map(|weights| weights.values.clone()).collect(),
            all().flat_map(|weights| weights.momentum.clone()).collect(),
            network.host.statistics.clone(),
        ]
    };
    networks.iter().zip(reports).zip(evaluations).map(of).collect()
}

pub(super) fn assert_agree(base: &[&str], first: (&str, Devices), second: (&str, Devices), tolerance: f32) {
    let backend = first.0;
    let [ours, theirs] = [first, second].map(|(setting, devices)| {
        let scene = scene(
            &[&["envs=22", "training.batches_per_epoch=2", "training.lr=0.02"], base, &[setting]].concat(),
        );
        let task = testing::task_on(&scene, testing::data(&scene), devices);
        figures(&task, &scene, mixed(&task, &scene))
    });
    // Rounding can tip a pool's near-tie or a gradient that all but cancels, so one host may be off
    // by up to 5%. A wrong kernel would show in the many hosts that use it.
    let mut outliers = std::collections::BTreeSet::new();
    for (env, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
        for (what, (ours, theirs)) in
            ["losses", "norms", "values", "momentum", "statistics"].iter().zip(ours.iter().zip(theirs))
        {
            assert_close(ours, theirs, if tolerance > 0.0 { 0.05 } else { 0.0 }, (base, backend, env, what));
            outliers.extend(esper_base::testing::first_mismatch(ours, theirs, tolerance).map(|_| env));
        }
    }
    assert!(outliers.len() <= 1, "{base:?} {backend}: hosts {outliers:?} disagree");
}

#[test]
fn hosts_have_their_documented_parameter_counts() {
    let counts = [
        ("cifar3slot", 6_418),
        ("cifar77", 77),
        ("smallnet", 15_050),
        ("resnet8", 78_042),
        ("resnet20", 272_474),
    ];
    for (name, count) in counts {
        let scene = crate::task::with_slots(Scene::built_in(name).unwrap()).unwrap();
        assert_eq!(crate::Options::default().check(&scene).unwrap().unwrap().host.parameters(), count);
    }
}

/// Hosts that reach every tile size and edge of our kernels.
const SHAPES: [&[&str]; 6] = [
    &[],
    &TEXT,
    &[TEXT[0], "host=Transformer(dim: 20, layers: 3, heads: 5, context: 13)", "training.batch_size=19"],
    &["host=Cnn(widths: [1, 2, 4], kernel: 1)", "training.batch_size=35", "data.augment=true"],
    &["host=Cnn(widths: [8, 16, 32], kernel: 3)", "training.batch_size=7"],
    &[
        "host=Cnn(widths: [3, 7, 5, 2, 9], kernel: 5)",
        r#"slots=[(name: "a", block: 0, before_pool: true), (name: "b", block: 0), (name: "c", block: 0), (name: "d", block: 4)]"#,
    ],
];

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn our_kernels_match_libtorch_forward_and_backward() {
    for (shape, backend) in
        SHAPES.into_iter().flat_map(|shape| checked_backends().map(move |backend| (shape, backend)))
    {
        assert_agree(shape, (backend, Devices::cpu()), (BACKENDS[1], Devices::cpu()), 2e-4);
    }
}

#[test]
#[ignore = "it needs AVX-512"]
fn avx512_and_avx2_give_the_same_bits_needs_avx512f() {
    let cpus: Vec<_> = esper_kernels::Cpu::available().collect();
    assert!(cpus.len() >= 2);
    for shape in SHAPES {
        let scene = scene(&[&["envs=22", "training.batches_per_epoch=2"], shape].concat());
        let on = |&cpu| {
            let mut task = testing::task(&scene);
            let backend = esper_network::cpu::backend(cpu, testing::workload(&scene, &task));
            task.trainer = task.trainer.on(backend);
            figures(&task, &scene, mixed(&task, &scene))
        };
        let results: Vec<_> = cpus.iter().map(on).collect();
        assert!(results.iter().all(|result| *result == results[0]), "{shape:?}");
    }
}

#[test]
fn logits_that_are_not_finite_count_as_no_class() {
    for (backend, value) in backends().flat_map(|backend| [(backend, f32::NAN), (backend, f32::INFINITY)]) {
        let task = testing::task(&scene(&[backend, "data.validation=200"]));
        let mut networks = [network(&task, 0, &[])];
        networks[0].host.values[task.catalog.host.tensors.last().unwrap().range.start] = value;
        assert_eq!(validate(&task, &networks, &[0])[0][0].correct, 0.0, "{backend}, {value}");
    }
}

#[test]
fn a_cohort_gives_each_host_what_it_gets_alone() {
    for (host, backend) in HOSTS.into_iter().flat_map(|host| backends().map(move |backend| (host, backend))) {
        let tolerance = if backend.contains("Libtorch") { 2e-3 } else { 0.0 };
        let [together, alone] = ["engine.cohort=22", "engine.cohort=1"].map(|size| (size, Devices::cpu()));
        assert_agree(&[host, &[backend]].concat(), together, alone, tolerance);
    }
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn hosts_whose_batch_norm_has_one_channel_keep_their_own_scales_in_a_cohort() {
    let [together, alone] = ["engine.cohort=2", "engine.cohort=1"].map(|cohort| {
        let scene = scene(&[BACKENDS[1], cohort, "host=Cnn(widths: [1, 2, 4], kernel: 3)"]);
        let task = testing::task(&scene);
        train(&task, &scene, &mut [0, 1].map(|env| network(&task, env, &[]))).remove(1).host_norms
    });
    assert_close(&together, &alone, 1e-4, "gradient norms");
}

#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn seeds_that_are_stacked_together_keep_their_own_alphas() {
    let [together, alone] = ["engine.cohort=2", "engine.cohort=1"].map(|cohort| {
        let task = testing::task(&scene(&[BACKENDS[1], cohort]));
        let seeded = |(env, alpha)| {
            network(&task, env, &[(2, Blueprint::ConvLight, Blend::Add, Role::Blended, alpha)])
        };
        let evaluations = validate(&task, &[(0, 0.1), (1, 1.0)].map(seeded), &[0]);
        [0, 1].map(|env| evaluations[env][0].loss())
    });
    assert_close(&together, &alone, 1e-5, "losses");
}

#[test]
fn hosts_of_one_cohort_keep_their_own_adam_step_counts() {
    for backend in backends() {
        let scene =
            scene(&[backend, "engine.cohort=2", "training.optimizer=AdamW", "training.weight_decay=0"]);
        let task = testing::task(&scene);
        let mut networks = [0, 1].map(|env| network(&task, env, &[]));
        networks[1].host.steps = 9;
        let before = networks.each_ref().map(|network| network.host.values.clone());
        train(&task, &scene, &mut networks);
        let largest_change = |env: usize| {
            let changes =
                networks[env].host.values.iter().zip(&before[env]).map(|(after, before)| after - before);
            changes.map(f32::abs).fold(0.0, f32::max)
        };
        // From zero moments, step t moves by lr (0.1 / (1 - 0.9^t)) / sqrt(0.001 / (1 - 0.999^t)).
        assert_close(&[0, 1].map(largest_change), &[0.1, 0.048_443], 1e-3, backend);
        assert_eq!(networks.map(|network| network.host.steps), [1, 10]);
    }
}

#[test]
fn a_nan_in_one_host_reaches_no_other() {
    for (backend, scene) in everywhere(&["envs=22", "engine.cohort=22", "training.batches_per_epoch=2"]) {
        let task = testing::task(&scene);
        let mut poisoned = mixed(&task, &scene);
        let first = task.catalog.host.tensors[1].range.start;
        poisoned[3].host.values[first] = f32::NAN;
        poisoned[8].seeds.iter_mut().for_each(|seed| seed.weights.values.fill(f32::INFINITY));
        let (poisoned, clean) =
            (figures(&task, &scene, poisoned), figures(&task, &scene, mixed(&task, &scene)));
        for env in 0..22 {
            if [3, 8].contains(&env) {
                assert!(poisoned[env][0][0].is_nan(), "{backend}: {env} hides its NaN");
            } else {
                assert_eq!(poisoned[env], clean[env], "{backend}: {env}");
            }
        }
    }
}

#[test]
fn a_training_seed_learns_and_leaves_the_host_untouched_even_as_nan() {
    let scenes = everywhere(&["training.batches_per_epoch=2"]);
    for ((backend, scene), blueprint) in scenes
        .iter()
        .flat_map(|named| Blueprint::branches(named.1.host_kind()).map(move |blueprint| (named, blueprint)))
    {
        let task = testing::task(scene);
        let seeded = || network(&task, 0, &[(1, blueprint, Blend::Add, Role::Isolated, 0.0)]);
        let mut networks = [network(&task, 0, &[]), seeded(), seeded()];
        networks[2].seeds[0].weights.values.fill(f32::NAN);
        let reports: Vec<_> =
            networks.chunks_mut(1).map(|network| train(&task, scene, network).remove(0)).collect();
        for index in [1, 2] {
            assert_eq!(networks[index].host, networks[0].host, "{backend} {blueprint:?}");
            assert_eq!(
                (reports[index].loss, &reports[index].host_norms),
                (reports[0].loss, &reports[0].host_norms)
            );
        }
        assert_ne!(networks[1].seeds[0].weights.values, seeded().seeds[0].weights.values);
    }
}

#[test]
fn every_tensor_of_every_blueprint_and_blend_learns_unless_frozen() {
    for (backend, scene) in everywhere(&["envs=42", "training.batches_per_epoch=12"]) {
        let task = testing::task(&scene);
        // A transformer's last slot feeds its final LayerNorm, which cancels a Norm seed.
        let slot = if scene.host_kind() == HostKind::Cnn { 2 } else { 1 };
        let seeds = every_seed(scene.host_kind()).flat_map(|(blueprint, blend)| {
            [Role::Blended, Role::Frozen].map(|role| (slot, blueprint, blend, role, 1.0))
        });
        let build = |(env, seed)| network(&task, env, &[seed]);
        let mut networks: Vec<_> = seeds.enumerate().map(build).collect();
        let before: Vec<_> = networks.iter().map(|network| network.seeds[0].weights.clone()).collect();
        let reports = train(&task, &scene, &mut networks);
        for ((network, before), report) in networks.iter().zip(before).zip(reports) {
            let Graft { key, role, weights, .. } = &network.seeds[0];
            assert!(report.host_norms[0] > 0.0, "the first layer gets no gradient through {key:?}");
            if *role == Role::Frozen {
                assert_eq!((weights, &report.seed_norms[0][..]), (&before, &[][..]));
                continue;
            }
            for tensor in &task.catalog.branch(*key).tensors {
                assert_ne!(
                    weights.values[tensor.range.clone()],
                    before.values[tensor.range.clone()],
                    "{backend} {key:?} {}",
                    tensor.name
                );
            }
        }
    }
}

#[test]
fn shared_prefixes_equal_plain_passes_over_every_example() {
    // 77 leaves each back end a short last batch.
    for (backend, scene) in everywhere(&["envs=8", "data.validation=77"]) {
        let (task, passes) = (testing::task(&scene), passes_for(&[0, 1, 2]));
        let mut networks = mixed(&task, &scene);
        train(&task, &scene, &mut networks);
        for (network, shared) in networks.iter().zip(validate(&task, &networks, &passes)) {
            for (&off, shared) in passes.iter().zip(shared) {
                let plain =
                    task.trainer.evaluate(vec![(without(network, off), vec![0])], Part::Validation).unwrap()
                        [0][0];
                assert_eq!(
                    (shared.correct, shared.count),
                    (plain.correct, 77.0 * scene.host.context().unwrap_or(1) as f64)
                );
                assert_close(&[shared.loss()], &[plain.loss()], 1e-5, (&backend, off));
            }
        }
    }
}

/// Our kernels are held to libtorch's results above, so this covers them too.
#[test]
#[cfg_attr(not(feature = "libtorch"), ignore = "it needs libtorch")]
fn no_token_sees_a_later_one_through_any_blueprint_or_gate() {
    let scene =
        scene(&[&TEXT[..], &[BACKENDS[1], "training.batches_per_epoch=4", "training.lr=0.5"]].concat());
    let (task, mut altered) = (testing::task(&scene), testing::data(&scene));
    altered.parts[Part::Validation as usize].inputs.chunks_mut(8).for_each(|window| window[5] ^= 1);
    let altered = testing::task_on(&scene, altered, Devices::cpu());
    for (blueprint, blend) in every_seed(HostKind::Transformer) {
        let mut networks =
            [network(&task, 0, &[0, 1, 2].map(|slot| (slot, blueprint, blend, Role::Blended, 0.7)))];
        train(&task, &scene, &mut networks);
        let [before, after] = [&task, &altered].map(|task| task.trainer.logits(without(&networks[0], 0)));
        for (index, (before, after)) in before.chunks(256).zip(after.chunks(256)).enumerate() {
            assert_eq!(before == after, index % 8 < 5, "{blueprint:?} {blend:?}, token {index}");
        }
    }
}

#[test]
fn effects_follow_their_formulas_and_pairs_stop_at_four_seeds() {
    let evaluations = |accuracies: &[f64]| {
        accuracies
            .iter()
            .map(|&correct| Evaluation { loss_sum: 0.0, correct, count: 100.0 })
            .collect::<Vec<_>>()
    };
    assert_eq!(passes_for(&[0, 2, 3]), [0, 1, 4, 8, 5, 9, 12]);
    let first = effects(&[0, 2, 3], &evaluations(&[50.0, 40.0, 45.0, 49.0, 38.0, 37.0, 44.0]))[0];
    assert_eq!(first, Effect { contribution: 10.0, interaction_sum: 1.0, interaction_max: 3.0 });
    assert_eq!((passes_for(&[0, 1, 2, 3]).len(), passes_for(&[0, 1, 2, 3, 4]).len()), (11, 6));
    assert_eq!(
        effects(&[0, 1, 2, 3, 4], &evaluations(&[9.0, 7.0, 1.0, 1.0, 1.0, 1.0]))[0],
        Effect { contribution: 2.0, ..Effect::default() }
    );
}

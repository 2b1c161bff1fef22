//! A program that uses the library's public items. Changing it needs an upgrade step in the changelog.

use std::fmt::Debug;
use std::hash::Hash;
use std::path::PathBuf;

use esper_sim::bevy_ecs::prelude::{Component, Query, Res, ResMut, Resource, SystemSet, World};
use esper_sim::lifecycle::{
    Action, Blend, Curve, GradientHealth, Masks, Op, SeedStage, SeedView, SlotView, Speed, Style, Target,
    Tempo,
};
use esper_sim::scene::{
    Blueprint, ControllerKind, Data, Engine, EpisodeEnd, EventLevel, Gates, Host, Kernels, LrSchedule,
    OpBaseline, Optimizer, Planting, Ppo, Reward, RewardFamily, Scene, Slot, Source, Telemetry, Training,
};
use esper_sim::{
    ActionFeedback, BlueprintId, Clock, Controller, CounterfactualAge, Decision, Devices, Environment,
    EpochSet, Error, GradientHealthPrev, Observations, Options, Outcome, Place, Result, Round, Signals,
    Simulation, Situation,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Compiles only if each of the types has the bounds.
macro_rules! have {
    ([$($bounds:tt)*] $($type:ty),*) => {{
        fn has<T: $($bounds)* + Send + Sync>() {}
        $(has::<$type>();)*
    }};
}

/// Compiles only if the type has these fields, of these types.
macro_rules! fields {
    ($owner:ty { $($field:tt: $type:ty),* }) => {
        let _ = |owner: $owner| { $(let _: &$type = &owner.$field;)* };
    };
}

/// `ALL` must start with these, since observations and stored policies go by its order.
macro_rules! listed {
    ($type:ident: $($variant:ident)*) => {
        assert!($type::ALL.starts_with(&[$($type::$variant),*]));
    };
}

/// Compiles only if the type has these variants.
macro_rules! variants {
    ($type:ident: $($variant:ident)*) => {
        let _ = [$($type::$variant),*];
    };
}

#[test]
fn types_keep_their_traits_fields_and_variants() {
    have!([Debug + Copy + Ord + Hash + Serialize + DeserializeOwned] Blueprint, Op, Style, Tempo, Target, Speed, Curve, Blend);
    have!([Debug + Copy + Ord + Serialize + DeserializeOwned] SeedStage, Gates, Optimizer, LrSchedule, RewardFamily, EpisodeEnd, OpBaseline, Kernels, EventLevel);
    have!([Debug + Clone + PartialEq + Default + Serialize + DeserializeOwned] Scene, Data, Training, Reward, Ppo, Engine, Telemetry, Host);
    have!([Debug + Clone + PartialEq + Serialize + DeserializeOwned] Source, Slot, Planting, ControllerKind);
    have!([Debug + Copy + PartialEq + Serialize] Action);
    have!([Debug + Copy + PartialEq] SeedView, SlotView, Outcome, GradientHealthPrev);
    have!([Debug + Copy + Eq] Masks, BlueprintId, CounterfactualAge, ActionFeedback);
    have!([Debug + Copy + Ord] Environment, Place);
    have!([Debug + Copy + PartialEq + Default + Component] Signals, GradientHealth, ActionFeedback, CounterfactualAge);
    have!([Component] Environment, Place, BlueprintId, GradientHealthPrev, SeedStage);
    have!([Debug + Resource] Clock, Observations);
    have!([Debug + Copy] Clock, Round, Situation);
    have!([Debug + Copy + Eq + Hash + SystemSet] EpochSet);
    have!([Debug + Clone + PartialEq] Decision);
    have!([Debug + Clone + Default] Options);
    have!([Debug + Clone + Eq + std::fmt::Display + std::str::FromStr<Err = Error>] Devices);
    have!([Clone + std::error::Error] Error);
    have!([Sized] Simulation);

    fields!(Scene { format: u32, seed: u64, rounds: usize, envs: usize, epochs: usize, data: Data, host: Host, slots: Vec<Slot>,
        max_seeds: Option<usize>, gates: Gates, auto_advance: bool, counterfactual_every: usize, training: Training,
        controller: ControllerKind, reward: Reward, ppo: Ppo, engine: Engine, telemetry: Telemetry });
    fields!(Data { source: Source, validation: Option<usize>, augment: bool });
    fields!(Training { batch_size: usize, batches_per_epoch: Option<usize>, lr: f64, optimizer: Optimizer,
        lr_schedule: LrSchedule, momentum: f64, weight_decay: f64, max_grad_norm: f64, norm_momentum: f64 });
    fields!(Reward { family: RewardFamily, rent: f64, contribution_weight: f64, stage_weight: f64 });
    fields!(Ppo { lr: f64, gamma: f64, lambda: f64, clip: f64, passes: usize, minibatches: usize, entropy: f64,
        entropy_anneal_updates: Option<usize>, entropy_floor: f64, value_weight: f64, value_clip: Option<f64>,
        max_grad_norm: f64, target_kl: f64, episode_end: EpisodeEnd, op_baseline: OpBaseline, peer_baseline: bool,
        normalize_observations: bool, init_policy: Option<PathBuf> });
    fields!(Engine { cohort: Option<usize>, amp: bool, kernels: Kernels });
    fields!(Telemetry { events: EventLevel, record: bool });
    fields!(Slot { name: String, block: usize, before_pool: bool });
    fields!(Planting { slot: String, blueprint: Blueprint, from_epoch: usize });
    fields!(GradientHealth { norm: f32, health: f32, vanishing: bool, exploding: bool, ratio: f32 });
    fields!(SeedView { blueprint: Blueprint, blend: Blend, parameters: usize, alpha: f32, alpha_target: f32, alpha_change: f32,
        ramp_epochs_left: usize, age: usize, epochs_in_stage: usize, gain_in_stage: f32, gain_since_germination: f32,
        contribution: f32, velocity: f32, contribution_age: Option<usize>, interaction_sum: f32, interaction_max: f32,
        gradients: GradientHealth, previous_health: f32 });
    fields!(SlotView { stage: SeedStage, seed: Option<SeedView> });
    fields!(Situation { signals: &Signals, feedback: ActionFeedback, slots: &[SlotView], masks: &Masks });
    fields!(Signals {
        epoch: usize,
        loss: f32,
        accuracy: f32,
        loss_fall: f32,
        accuracy_rise: f32,
        plateau_epochs: usize,
        stabilised: bool,
        best_accuracy: f32,
        best_loss: f32
    });
    fields!(ActionFeedback { op: Op, succeeded: bool });
    fields!(Outcome { accuracy: f32, loss: f32, score: f32, added_parameters: isize, reward: f32 });
    fields!(Clock { round: usize, epoch: usize });
    fields!(Environment { index: usize });
    fields!(Place { env: usize, slot: usize });
    let _ = |BlueprintId { 0: blueprint, .. }| -> Blueprint { blueprint };
    let _ = |CounterfactualAge { 0: age, .. }| -> Option<usize> { age };
    let _ = |GradientHealthPrev { 0: health, .. }| -> f32 { health };
    let _: fn() -> std::process::ExitCode = esper_sim::cli::main;

    listed!(Blueprint: Noop ConvLight Attention Norm Depthwise Bottleneck ConvSmall ConvHeavy Lora LoraLarge MlpSmall Mlp FlexAttention);
    listed!(EpochSet: Spawn Train Validate Govern Reward Observe Decide Act Advance Record Learn);
    listed!(Op: Wait Germinate SetAlphaTarget Prune Fossilize Advance);
    listed!(Style: LinearAdd LinearMultiply SigmoidAdd Gated);
    listed!(Tempo: Fast Medium Slow);
    listed!(Target: Half Most Full);
    listed!(Speed: Instant Fast Medium Slow);
    listed!(Curve: Linear Cosine GentleSigmoid Sigmoid SharpSigmoid);
    listed!(Blend: Add Multiply Gate);
    variants!(SeedStage: Unknown Dormant Germinated Training Blending Holding Fossilized Pruned Embargoed Resetting);
    variants!(Gates: Permissive Strict);
    variants!(Optimizer: Sgd AdamW Muon);
    variants!(LrSchedule: Constant Cosine);
    variants!(RewardFamily: Contribution Loss);
    variants!(EpisodeEnd: Terminal Truncated);
    variants!(OpBaseline: Expected Sampled);
    variants!(Kernels: Auto Libtorch);
    variants!(EventLevel: Anomalies Decisions Epochs Seeds Debug);
}

#[test]
fn scenes_are_built_read_and_refused_as_they_were() -> Result<()> {
    let mut scene = Scene::load("quick")?;
    assert!(matches!(&scene.host, Host::Cnn { widths, kernel: 1, .. } if *widths == [4, 8, 16]));
    assert!(scene.data.source == Source::Demo && scene.controller == ControllerKind::Ppo);
    scene.host = Host::transformer(8, 2, 1, 16);
    assert!(matches!(scene.host, Host::Transformer { dim: 8, layers: 2, heads: 1, context: 16, .. }));
    assert!(matches!(scene.check(), Err(Error::Input(cause)) if cause.contains("Text")));

    let at = PathBuf::from("/data");
    assert!(matches!(Source::idx("/data"), Source::Idx { path, .. } if path == at));
    assert!(matches!(Source::text("/data"), Source::Text { path, .. } if path == at));
    assert!(
        matches!(Source::image_folder("/data", 8), Source::ImageFolder { path, size: 8, .. } if path == at)
    );
    scene.set("data.source", "Cifar10")?;
    assert_eq!(scene.data.source, Source::Cifar10);
    scene.host = Host::cnn([2, 2], 3);
    scene.slots = vec![Slot::new("b", 1), Slot::new("a", 0)];
    assert_eq!(scene.ordered_slots(), [&scene.slots[1], &scene.slots[0]]);
    let schedule = ControllerKind::Schedule(vec![Planting::new("a", Blueprint::Norm)]);
    for kind in [ControllerKind::Static, ControllerKind::Random, ControllerKind::Heuristic, schedule] {
        (scene.controller, scene.data.source) = (kind, Source::image_folder("/data", 8));
        scene.check()?;
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, scene.to_ron()?).unwrap();
        assert_eq!(Scene::load(file.path())?, scene);
        assert_eq!(ron::from_str::<Scene>(&ron::to_string(&scene).unwrap()).unwrap(), scene);
        assert_eq!(serde_json::from_value::<Scene>(serde_json::json!(scene)).unwrap(), scene);
    }
    assert_eq!(
        [Error::Failure("why".to_owned()), Error::Interrupted].map(|error| error.to_string()),
        ["why", "interrupted"]
    );
    Ok(())
}

/// Takes a seed in the first slot to a fossil.
#[derive(Default)]
struct Gardener {
    envs: usize,
}

impl Controller for Gardener {
    fn begin(&mut self, round: &Round) {
        self.envs = round.envs();
        assert_ne!(round.seed(0), round.seed(1));
    }

    fn decide(&mut self, observations: &Observations) -> Result<Vec<Decision>> {
        let (features, blueprints): (&[f32], &[i64]) = (observations.features(), observations.blueprints());
        assert_eq!((features.len(), blueprints.len()), (121 * self.envs, 3 * self.envs));
        assert_eq!(observations.situations().len(), self.envs);
        let (slot, style, target, speed, curve) =
            (0, Style::LinearAdd, Target::Full, Speed::Fast, Curve::Linear);
        let wishes = [
            Action::Germinate { slot, blueprint: Blueprint::Norm, style, tempo: Tempo::Fast, target },
            Action::Advance { slot },
            Action::Fossilize { slot },
        ];
        let unwished = [
            Action::SetAlphaTarget { slot, style, target, speed, curve },
            Action::Prune { slot, speed, curve },
        ];
        assert_eq!(
            unwished.map(|action| (action.op(), action.slot())),
            [(Op::SetAlphaTarget, Some(0)), (Op::Prune, Some(0))]
        );
        let choose = |situation: Situation| {
            let legal = wishes.into_iter().find(|&action| situation.masks.allows(action));
            assert!(
                situation.feedback.succeeded
                    && legal.is_none_or(|action| situation.masks.allows_op(action.op(), slot))
            );
            Decision::new(legal.unwrap_or(Action::Wait), "the first legal wish")
        };
        Ok(observations.situations().map(choose).collect())
    }
}

#[derive(Resource, Default)]
struct Fossils(usize);

fn count_fossils(
    clock: Res<Clock>,
    hosts: Query<(&Environment, &Signals, &ActionFeedback)>,
    seeds: Query<(
        &SeedStage,
        &Place,
        &BlueprintId,
        &GradientHealth,
        &GradientHealthPrev,
        &CounterfactualAge,
    )>,
    mut fossils: ResMut<Fossils>,
) {
    assert_eq!(hosts.iter().filter(|(_, signals, _)| signals.epoch == clock.epoch).count(), 2);
    fossils.0 = seeds.iter().filter(|(stage, ..)| !stage.is_live()).count();
}

#[test]
fn a_simulation_takes_a_controller_and_systems() -> Result<()> {
    let mut scene = Scene::load("quick")?;
    (scene.envs, scene.epochs) = (2, 12);
    assert_eq!("auto".parse::<Devices>()?, Devices::auto());
    let options = Options::default().devices(Devices::cpu()).data_dir("unused").no_download();
    let mut simulation = Simulation::new(&scene, &options)?;
    simulation.set_controller(Gardener::default());
    simulation.add_systems(EpochSet::Record, count_fossils);
    simulation.world_mut().init_resource::<Fossils>();
    simulation.run_epoch()?;
    assert!(!simulation.clock().is_last_epoch());
    let outcomes: Vec<Outcome> = simulation.run_round()?;
    let (world, seconds): (&World, f64) = (simulation.world(), simulation.seconds_in(EpochSet::Train));
    assert!(world.resource::<Fossils>().0 == 2 && seconds > 0.0);
    assert!(outcomes.iter().all(|outcome| outcome.added_parameters > 0 && outcome.score < outcome.accuracy));
    Ok(())
}

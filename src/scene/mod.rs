//! The settings of a run: what they are, how they are read and overridden, and what they allow.

mod caps;
mod check;
mod deserializer;
mod drawing;
mod host;
mod list_or;
mod menu;
mod migration;
mod overrides;
mod parse;
mod paths;
pub(crate) mod planting;
mod presets;
mod rate;
mod recipe;
mod rescale;
mod resuming;
mod slots;
mod syntax;
#[cfg(test)]
mod tests;
mod variety;
#[cfg(test)]
mod variety_tests;

use std::path::PathBuf;

use esper_base::random::Key;
pub use esper_data::{Axes, Data, FolderLayout, Resize, Source};
use esper_data::{Batches, Dataset, Part};
pub use esper_network::backend::Optimizer;
use esper_network::backend::StepRule;
pub use esper_network::{Blueprint, ChannelInit, Layers, Slot};
use serde::{Deserialize, Serialize};

pub(crate) use self::caps::Caps;
pub(crate) use self::check::{MAX_BATCHES, MAX_EPOCHS, MAX_SLOTS};
pub(crate) use self::drawing::Variant;
pub use self::host::Host;
pub(crate) use self::paths::{POLICY, names_general};
pub use self::planting::Planting;
pub(crate) use self::planting::head_values;
pub(crate) use self::rescale::{STEP_EPOCHS, Timetable};

/// The version of the scene format that this build writes.
const FORMAT: u32 = 2;

/// Declares a group of settings with each field's default beside it. Those after a `;` are not public.
macro_rules! settings {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)* $(; $($(#[$inner_doc:meta])* $inner:ident: $inner_type:ty,)*)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
            $($($(#[$inner_doc])* pub(crate) $inner: $inner_type,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* $($($inner: Default::default(),)*)? }
            }
        }
    };
}

settings! {
    /// Everything that decides what a run computes.
    Scene {
        /// The version of the scene format.
        format: u32 = FORMAT,
        /// The root of every random stream.
        seed: u64 = 42,
        /// Rounds to run. A round is `envs` episodes, then one PPO update.
        rounds: usize = 60,
        /// Hosts that train side by side.
        envs: usize = 16,
        /// With a `variety`, how many of them play each task of a round; `None` is 4.
        envs_per_task: Option<usize> = None,
        /// Epochs in an episode.
        epochs: usize = 25,
        /// What the hosts learn from.
        data: Data = Data::default(),
        /// The network that seeds grow in.
        host: Host = Host::default(),
        /// Where seeds can grow. If they are left as they are, a host other than a `Cnn` or a `Transformer`
        /// of three blocks or more gets slots of its own when the scene is run.
        #[serde(with = "slots::or_everywhere")]
        slots: Vec<Slot> = slots::default_slots(),
        /// Whether a reshaping fossil leaves its slot dormant, so that it can act again.
        reuse_slots: bool = false,
        /// How the channels that `Widen` adds start.
        channel_init: ChannelInit = ChannelInit::default(),
        /// The most seeds that a host may hold at once, fossils included.
        max_seeds: Option<usize> = None,
        /// The most parameters that a host and its seeds may have together.
        max_parameters: Option<usize> = None,
        /// The most multiply-adds that they may take on one example.
        max_multiply_adds: Option<usize> = None,
        /// The most values that their export may hold at once, for one example.
        max_activations: Option<usize> = None,
        /// Whether a seed must earn its next stage.
        gates: Gates = Gates::Permissive,
        /// Takes every Advance automatically, and masks the op.
        auto_advance: bool = false,
        /// Epochs between measurements of each seed's contribution.
        counterfactual_every: usize = 1,
        /// The most validation examples that an epoch before the last is measured on; `None` is all.
        interim_validation: Option<usize> = None,
        /// How hosts and seeds are trained.
        training: Training = Training::default(),
        /// Who decides.
        controller: ControllerKind = ControllerKind::Ppo,
        /// What the controller is paid for.
        reward: Reward = Reward::default(),
        /// How the controller learns.
        ppo: Ppo = Ppo::default(),
        /// How the work is laid on the hardware.
        engine: Engine = Engine::default(),
        /// What is logged.
        telemetry: Telemetry = Telemetry::default(),
        ;
        /// What a controller may grow; `None` is the branches that suit the host, and all that reshape it.
        blueprints: Option<menu::Blueprints>,
        /// What each round's tasks are drawn from.
        variety: variety::Variety,
        #[serde(skip)]
        slots_written: slots::SlotsWritten,
        #[serde(skip)]
        unchosen_rate: rate::UnchosenRate,
        #[serde(skip)]
        named_parts: recipe::NamedParts,
        #[serde(skip)]
        written: resuming::Written,
    }
}

settings! {
    /// The training of hosts and seeds.
    Training {
        /// Examples in a batch.
        batch_size: usize = 128,
        /// Batches in an epoch; `None` is one pass over the training set.
        batches_per_epoch: Option<usize> = None,
        /// The learning rate of hosts and seeds. Left as it is, it is lowered for an imported host that has been trained.
        lr: f64 = 0.05,
        /// The rate of the weights that came with the host, as a share of `lr`. At 0 they are frozen.
        host_lr_scale: f64 = 1.0,
        /// A run's folder or an ONNX file, whose probabilities are mixed into the labels.
        teacher: Option<PathBuf> = None,
        /// The share of each target that is spread evenly over the classes.
        label_smoothing: f64 = 0.0,
        /// The optimiser of hosts and seeds. A scene file that names no part of a recipe gets Muon, with its own rate and decay.
        optimizer: Optimizer = Optimizer::Sgd,
        /// How the rate changes over an episode.
        lr_schedule: LrSchedule = LrSchedule::Cosine,
        /// For `Step`, the shares of an episode after which the rate drops; `None` is 0.5 and 0.75.
        lr_drops: Option<Vec<f64>> = None,
        /// The momentum, which is AdamW's first beta.
        momentum: f64 = 0.9,
        /// The host's weight decay. Branches have none.
        weight_decay: f64 = 5e-4,
        /// The norm that each host's and each branch's gradient is clipped to.
        max_grad_norm: f64 = 1.0,
        /// The momentum of BatchNorm's running statistics.
        norm_momentum: f64 = 0.1,
        ;
        /// The batches of each of the first epochs. Any later one has `batches_per_epoch`.
        batches_by_epoch: Option<Vec<usize>>,
        /// Whether a host's hidden convolutions start half as the identity; `None` is so under Muon.
        identity_start: Option<bool>,
        /// Whether an image is flipped every other time, and not at random; `None` is so under Muon.
        alternate_flips: Option<bool>,
    }
}

settings! {
    /// The score and the reward.
    Reward {
        /// What stands for quality in the reward.
        family: RewardFamily = RewardFamily::Contribution,
        /// Points of score paid for each unit of ln(1 + added parameters / host parameters).
        rent: f64 = 2.0,
        /// The weight of the seeds' contributions in the shaping potential.
        contribution_weight: f64 = 0.0,
        /// The weight of the seeds' stages in the shaping potential.
        stage_weight: f64 = 0.5,
    }
}

settings! {
    /// Proximal policy optimisation.
    Ppo {
        /// The policy's architecture.
        policy: PolicyKind = PolicyKind::Flat,
        /// Adam's learning rate.
        lr: f64 = 1e-3,
        /// Updates over which the rate falls linearly to a tenth; `None` keeps it constant.
        lr_anneal_updates: Option<usize> = None,
        /// The discount per decision.
        gamma: f64 = 0.995,
        /// The decay of the lambda-return.
        lambda: f64 = 0.95,
        /// How far a head's probability ratio may move from 1 before it is clipped.
        clip: f64 = 0.2,
        /// Passes over a round's episodes.
        passes: usize = 4,
        /// Minibatches of whole episodes in a pass.
        minibatches: usize = 2,
        /// The base weight of the entropy bonus.
        entropy: f64 = 0.12,
        /// Updates over which the base falls linearly to `entropy_floor`; `None` keeps it constant.
        entropy_anneal_updates: Option<usize> = Some(50),
        /// Where annealing stops.
        entropy_floor: f64 = 0.005,
        /// How strongly a new policy, and the entropy bonus, favour the actions that take a seed on to a
        /// fossil, in logits; `None` is 3, and 0 makes all legal actions equally likely.
        prior: Option<f64> = None,
        /// The weight of the critic's loss.
        value_weight: f64 = 5.0,
        /// How far a value may move from its rollout value before it is clipped.
        value_clip: Option<f64> = None,
        /// The norm that the policy's gradient is clipped to.
        max_grad_norm: f64 = 1.0,
        /// An update stops once KL passes 1.5 times this.
        target_kl: f64 = 0.05,
        /// Whether an episode's end is the end of all reward.
        episode_end: EpisodeEnd = EpisodeEnd::Terminal,
        /// What the op head's advantage is measured from.
        op_baseline: OpBaseline = OpBaseline::Expected,
        /// Subtracts from each advantage what the round's other episodes had at the same step. They
        /// saw the same batches, so this removes the luck of those.
        peer_baseline: bool = true,
        /// Learns from each episode's total reward less its task's mean, as if that were paid at the end.
        relative_returns: bool = false,
        /// Standardises observations with their running mean and deviation.
        normalize_observations: bool = true,
        /// A run's folder, a policy file or `general` to start from, instead of random weights.
        init_policy: Option<PathBuf> = None,
        ;
        /// What that policy's logits are divided by at the start, so that it explores again; `None` is 1.
        init_temperature: Option<f64>,
    }
}

settings! {
    /// How the work is laid on the hardware. These change results only by rounding.
    Engine {
        /// Hosts that one worker trains together; `None` chooses from the scene and the machine.
        cohort: Option<usize> = None,
        /// Trains and validates hosts with their products in bfloat16.
        amp: bool = false,
        /// Which code trains hosts.
        kernels: Kernels = Kernels::Auto,
        /// Whether libtorch on a GPU keeps to algorithms whose results repeat.
        deterministic: bool = true,
        /// Whether a GPU may convolve in TF32, which keeps three digits.
        tf32: bool = true,
    }
}

settings! {
    /// What a run logs.
    Telemetry {
        /// How much goes into `events.jsonl`.
        events: EventLevel = EventLevel::Seeds,
        /// Logs only the first round and every this many, apart from rollbacks and anomalies.
        every: usize = 1,
        /// Stores each round's episodes under `recordings/`, for `pretrain`.
        record: bool = false,
    }
}

/// Declares a choice between settings.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }
    };
}

choice! {
    /// The checks between a seed's stages.
    Gates {
        /// Every legal action succeeds.
        Permissive,
        /// Quality checks can make a legal Advance or Fossilize fail.
        Strict,
    }
}

choice! {
    /// The learning rate over an episode.
    LrSchedule {
        /// The same in every epoch.
        Constant,
        /// Half a cosine wave, from the full rate in the first epoch towards 0.
        Cosine,
        /// Divided by 10 at each of `training.lr_drops`.
        Step,
    }
}

choice! {
    /// What stands for quality in the reward.
    RewardFamily {
        /// Validation accuracy, shaped by the seeds' contributions.
        Contribution,
        /// 100 x (1 - validation loss / ln classes).
        Loss,
    }
}

choice! {
    /// A policy's architecture.
    PolicyKind {
        /// For one number of slots and one list of blueprints.
        Flat,
        /// For any: it reads each slot and each blueprint with shared weights.
        PerSlot,
    }
}

impl PolicyKind {
    pub(crate) fn is_flat(&self) -> bool {
        *self == Self::Flat
    }
}

choice! {
    /// How PPO treats an episode's end.
    EpisodeEnd {
        /// Nothing follows.
        Terminal,
        /// The critic's value of the final observation follows.
        Truncated,
    }
}

choice! {
    /// What is subtracted from the return to give the op head's advantage.
    OpBaseline {
        /// The policy's mean of Q(s, op) over ops.
        Expected,
        /// Q(s, op) of the op that was drawn.
        Sampled,
    }
}

choice! {
    /// Which code trains hosts.
    Kernels {
        /// The engine's own kernels where the device allows, but libtorch for a large host on a GPU.
        Auto,
        /// libtorch.
        Libtorch,
        /// The engine's own kernels where the device allows, for a host of any size.
        Own,
    }
}

choice! {
    /// How much goes into `events.jsonl`. Each level includes those before it.
    EventLevel {
        /// Rollbacks and PPO's anomalies.
        Anomalies,
        /// Decisions other than Wait, and stage changes.
        Decisions,
        /// Every decision, and each epoch's losses and accuracy.
        Epochs,
        /// Each seed's telemetry, every epoch.
        Seeds,
        /// The policy's probabilities and values behind every decision.
        Debug,
    }
}

/// The built-in controllers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub enum ControllerKind {
    /// Always waits.
    Static,
    /// Draws uniformly from the legal actions.
    Random,
    /// Grows the listed seeds and fossilizes them.
    Schedule(Vec<Planting>),
    /// Germinates on plateaus, and keeps what contributes.
    Heuristic,
    /// The recurrent policy, which learns.
    Ppo,
    /// Widens or narrows every group of channels at once, in a few steps.
    #[non_exhaustive]
    Rescale {
        /// What every width is multiplied by; `None` goes to the scene's caps.
        #[serde(default)]
        scale: Option<f64>,
        /// The share of the episode after which the first step starts. `None` is 0.1, or 0 for narrowing an import.
        #[serde(default)]
        from: Option<f64>,
        /// Likewise for the last.
        #[serde(default = "rescale::until")]
        until: f64,
        /// `None` is one step upwards or for an import, and otherwise as many as fit, up to 4.
        #[serde(default)]
        steps: Option<usize>,
    },
}

impl Scene {
    /// The batches of the round that `key` names.
    pub(crate) fn batches(&self, key: Key, data: &Dataset) -> Batches {
        let (training, labels) = (&self.training, &data.part(Part::Train).labels);
        let reads = training.batch_size * training.batches(1, labels.len()) * self.epochs;
        let batches = Batches::new(
            key,
            (labels, data.form),
            &self.data,
            training.batches_by_epoch.is_none().then_some(reads),
        );
        if training.alternates_flips() { batches.with_alternating_flips(labels.len()) } else { batches }
    }
}

impl Ppo {
    /// `prior`, or its default.
    pub(crate) fn prior_strength(&self) -> f64 {
        self.prior.unwrap_or(3.0)
    }
}

impl Telemetry {
    /// Whether `round` is logged at the level of `events`.
    pub(crate) fn logs_in_full(&self, round: usize) -> bool {
        round == 1 || round.is_multiple_of(self.every)
    }
}

impl Training {
    /// The host's rule, at the rate `lr`.
    pub(crate) fn step_rule(&self, lr: f64) -> StepRule {
        StepRule {
            optimizer: self.optimizer,
            lr: lr as f32,
            beta: self.momentum as f32,
            decay: self.weight_decay as f32,
            max_norm: self.max_grad_norm as f32,
            norm_momentum: self.norm_momentum as f32,
            seeds_as_host: false,
            host_lr_scale: self.host_lr_scale as f32,
        }
    }

    /// The batches of `epoch` (from 1), with this many training `examples`.
    pub(crate) fn batches(&self, epoch: usize, examples: usize) -> usize {
        let listed = self.batches_by_epoch.as_ref().and_then(|list| list.get(epoch - 1).copied());
        listed.or(self.batches_per_epoch).unwrap_or(examples / self.batch_size)
    }

    /// The learning rate in `epoch` (from 1) of `epochs`.
    pub(crate) fn rate(&self, epoch: usize, epochs: usize) -> f64 {
        let progress = (epoch - 1) as f64 / epochs as f64;
        match self.lr_schedule {
            LrSchedule::Constant => self.lr,
            LrSchedule::Cosine => self.lr * 0.5 * (1.0 + (std::f64::consts::PI * progress).cos()),
            LrSchedule::Step => {
                let drops = self.lr_drops.as_deref().unwrap_or(&[0.5, 0.75]);
                self.lr * 0.1_f64.powi(drops.iter().filter(|&&share| progress >= share).count() as i32)
            }
        }
    }
}

//! The shape of a scene's policy, and its prior.

use super::{ROW_SIZES, observation_size};
use crate::lifecycle::{ActionSpace, HEADS, Head, Op, Style, Target, Tempo};
use crate::ppo::{BodySpec, FlatSizes, HeadSpec, PerSlotSizes, Spec};
use crate::scene::{PolicyKind, Scene};

pub(super) const PER_SLOT: PerSlotSizes = PerSlotSizes {
    rows: ROW_SIZES,
    features: ROW_SIZES,
    acts_once: false,
    embedding: 64,
    growing_op: Op::Germinate as usize,
};

/// Favours the shortest way to a fossil, and says nothing of what to grow, or where. Uniform play pays
/// rent on seeds that it seldom blends, and so learns first of all to grow none.
fn prior(head: Head, kind: PolicyKind) -> Vec<f32> {
    let of_op = |op: &Op| match op {
        Op::Advance | Op::Fossilize => 1.0,
        Op::Germinate => 0.25,
        Op::Wait => 0.0,
        Op::SetAlphaTarget | Op::Prune => -1.0,
    };
    // Across many tasks, chance in the details would drown what the slot and the blueprint are worth.
    let of_fast = if kind.is_flat() { 0.5 } else { 1.0 };
    match head {
        Head::Op => Op::ALL.iter().map(of_op).collect(),
        Head::Style if !kind.is_flat() => {
            Style::ALL.iter().map(|&style| f32::from(style == Style::LinearAdd)).collect()
        }
        Head::Tempo => Tempo::ALL.iter().map(|&tempo| of_fast * f32::from(tempo == Tempo::Fast)).collect(),
        Head::Target => Target::ALL.iter().map(|&target| f32::from(target == Target::Full)).collect(),
        _ => Vec::new(),
    }
}

fn head_spec(head: Head, kind: PolicyKind, choices: usize, hidden: &[usize]) -> HeadSpec {
    let entropy_weight = match head {
        Head::Op | Head::Slot => 1.0,
        Head::Style | Head::Target => 1.2,
        Head::Speed | Head::Curve => 1.3,
        Head::Blueprint | Head::Tempo => 1.5,
    };
    HeadSpec { name: head.name(), choices, hidden: hidden.to_vec(), entropy_weight, prior: prior(head, kind) }
}

pub(crate) fn policy_spec(scene: &Scene) -> Spec {
    let space = ActionSpace::of(scene);
    if scene.ppo.policy.is_flat() { flat_spec(space, space.blueprints.len()) } else { per_slot_spec() }
}

pub(super) fn flat_spec(space: ActionSpace, vocabulary: usize) -> Spec {
    let head = |head: Head| match head {
        Head::Blueprint => head_spec(head, PolicyKind::Flat, vocabulary, &[256, 128]),
        _ => head_spec(head, PolicyKind::Flat, head.size(space), &[128]),
    };
    let sizes = FlatSizes {
        observation: observation_size(space.slots),
        tokens: space.slots,
        vocabulary,
        embedding: 4,
        // The op and the slot: what suits one slot need not suit another.
        leading_heads: 2,
    };
    Spec { body: BodySpec::Flat(sizes), width: 256, critic_hidden: 128, heads: HEADS.map(head).into() }
}

pub(super) fn per_slot_spec() -> Spec {
    let head = |head: Head| {
        let (choices, hidden) = match head {
            Head::Op => (Op::ALL.len(), 64),
            // As many as any scene can have.
            Head::Slot => (u64::BITS as usize, 64),
            Head::Blueprint => (u32::BITS as usize, 64),
            _ => (head.size(ActionSpace::default()), 16),
        };
        head_spec(head, PolicyKind::PerSlot, choices, &[hidden])
    };
    Spec { body: BodySpec::PerSlot(PER_SLOT), width: 96, critic_hidden: 64, heads: HEADS.map(head).into() }
}

//! Actions as a Gymnasium space numbers them.

use std::fmt::Debug;

use esper_base::{Result, refuse};

use crate::lifecycle::{
    Action, ActionSpace, Curve, HEADS, Head, HeadIndices, Masks, Op, Speed, Style, Target, Tempo,
};
use crate::scene::Scene;

pub enum Numbering {
    /// One choice among these.
    Discrete(Vec<Action>),
    /// A choice for each head.
    Factored(ActionSpace),
}

/// Each head's name, and those of its values.
pub fn head_values(scene: &Scene) -> Vec<(String, Vec<String>)> {
    fn names(values: &[impl Debug]) -> Vec<String> {
        values.iter().map(|value| format!("{value:?}")).collect()
    }
    let values = |head| match head {
        Head::Op => names(Op::ALL),
        Head::Slot => scene.slot_names(),
        Head::Blueprint => scene.menu().names(),
        Head::Style => names(Style::ALL),
        Head::Tempo => names(Tempo::ALL),
        Head::Target => names(Target::ALL),
        Head::Speed => names(Speed::ALL),
        Head::Curve => names(Curve::ALL),
    };
    HEADS.map(|head| (head.name(), values(head))).into()
}

impl Numbering {
    pub fn new(scene: &Scene, is_factored: bool) -> Self {
        if is_factored {
            return Self::Factored(ActionSpace::of(scene));
        }
        let (style, tempo, target) = (Style::LinearAdd, Tempo::Fast, Target::Full);
        let (speed, curve) = (Speed::Instant, Curve::Linear);
        let (slots, offered) = (0..scene.slots.len(), scene.menu().offered);
        let mut actions = vec![Action::Wait];
        for slot in slots.clone() {
            actions.extend(offered.iter().map(|&blueprint| Action::Germinate {
                slot,
                blueprint,
                style,
                tempo,
                target,
            }));
        }
        actions.extend(slots.clone().map(|slot| Action::SetAlphaTarget {
            slot,
            style,
            target,
            speed,
            curve,
        }));
        actions.extend(slots.clone().map(|slot| Action::Prune { slot, speed, curve }));
        actions.extend(slots.clone().map(|slot| Action::Fossilize { slot }));
        actions.extend(slots.map(|slot| Action::Advance { slot }));
        Self::Discrete(actions)
    }

    /// How many values each part of an action has.
    pub fn sizes(&self) -> Vec<usize> {
        match self {
            Self::Discrete(actions) => vec![actions.len()],
            Self::Factored(space) => HEADS.map(|head| head.size(*space)).into(),
        }
    }

    /// The op, slot and blueprint of each discrete action.
    pub fn meanings(&self, scene: &Scene) -> Vec<(String, Option<String>, Option<String>)> {
        let Self::Discrete(actions) = self else { return Vec::new() };
        let slots = scene.slot_names();
        let meaning = |action: &Action| {
            let blueprint = match *action {
                Action::Germinate { blueprint, .. } => Some(blueprint.name().to_owned()),
                _ => None,
            };
            (format!("{:?}", action.op()), action.slot().map(|slot| slots[slot].clone()), blueprint)
        };
        actions.iter().map(meaning).collect()
    }

    /// The actions of `envs` environments, from their parts end to end.
    pub fn decode(&self, parts: &[i64], envs: usize) -> Result<Vec<Action>> {
        let sizes = self.sizes();
        if parts.len() != envs * sizes.len() {
            refuse!("{} numbers were given for {envs} actions of {} each", parts.len(), sizes.len());
        }
        let decode = |parts: &[i64]| {
            if parts.iter().zip(&sizes).any(|(part, &size)| !(0..size as i64).contains(part)) {
                refuse!("the action {parts:?} is outside the action space, whose sizes are {sizes:?}");
            }
            Ok(match self {
                Self::Discrete(actions) => actions[parts[0] as usize],
                Self::Factored(space) => {
                    Action::from_choices(&parts.iter().map(|&part| part as u8).collect::<Vec<_>>(), *space)
                }
            })
        };
        parts.chunks(sizes.len()).map(decode).collect()
    }

    /// 1 for each legal action or, head after head, for each value that some legal action has. A head that none
    /// uses is all 1.
    pub fn mask(&self, masks: &Masks) -> Vec<i8> {
        let space = match self {
            Self::Discrete(actions) => {
                return actions.iter().map(|&action| masks.allows(action).into()).collect();
            }
            Self::Factored(space) => *space,
        };
        let mut open = [0; HEADS.len()];
        note_open(masks, &HEADS, HeadIndices::default(), &mut open);
        let of_head = |head: Head| {
            let open = open[head as usize];
            (0..head.size(space)).map(move |value| i8::from(open == 0 || open >> value & 1 == 1))
        };
        HEADS.into_iter().flat_map(of_head).collect()
    }
}

/// Adds to `open` the values that these last `heads` may take after the `choices` of the earlier ones.
fn note_open(masks: &Masks, heads: &[Head], mut choices: HeadIndices, open: &mut [u64; HEADS.len()]) {
    let [head, later @ ..] = heads else { return };
    let mask = masks.of_head(*head, &choices);
    open[*head as usize] |= mask;
    // Only these bear on what later heads may take.
    let values = if matches!(head, Head::Op | Head::Slot | Head::Blueprint) { mask.max(1) } else { 1 };
    for value in (0..u64::BITS as u8).filter(|value| values >> value & 1 == 1) {
        choices[*head as usize] = value;
        note_open(masks, later, choices, open);
    }
}

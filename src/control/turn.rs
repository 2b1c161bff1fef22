//! One environment's decision, as a policy makes it an action at a time.

use std::borrow::Cow;

use esper_network::{Layout, SeedKey};

use super::description::Description;
use super::{Decision, Observations, Reason, Situation};
use crate::lifecycle::{Action, HEADS, Head, Masks};
use crate::ppo::{Draw, Observed, Step};

/// The record of an `action` that was chosen on `observed`, from what `masks` allowed.
pub(crate) fn step_of(action: Action, (observation, tokens): Observed, masks: &Masks) -> Step {
    let choices = action.choices(masks.space());
    Step {
        observation: observation.to_vec(),
        tokens: tokens.into(),
        choices: choices.into(),
        masks: HEADS.map(|head| masks.of_head(head, &choices)).into(),
        ..Step::default()
    }
}

/// After each action the policy sees its slot closed, and the room that a new seed has taken.
pub(super) struct Turn<'a> {
    observations: &'a Observations,
    pub env: usize,
    layout: Cow<'a, Layout>,
    /// The parameters that the network has gained.
    added: isize,
    /// A bit for each slot that has had its action.
    acted_on: u64,
    /// `None` before the first action.
    seen: Option<Box<(Masks, Description)>>,
    taken: Vec<Decision>,
    steps: Vec<Step>,
}

impl<'a> Turn<'a> {
    /// By environment.
    pub fn all(observations: &'a Observations) -> Vec<Self> {
        let turn = |(env, situation): (usize, Situation)| Self {
            observations,
            env,
            layout: Cow::Borrowed(observations.layout(env)),
            added: situation.added_parameters,
            acted_on: 0,
            seen: None,
            taken: Vec::new(),
            steps: Vec::new(),
        };
        observations.situations().enumerate().map(turn).collect()
    }

    pub fn masks(&self) -> &Masks {
        self.seen.as_ref().map_or(self.observations.situation(self.env).masks, |seen| &seen.0)
    }

    pub fn observed(&self) -> Observed<'_> {
        self.seen.as_ref().map_or_else(|| self.observations.observed(self.env), |seen| seen.1.observed())
    }

    /// Returns whether another action may follow.
    pub fn take(&mut self, mut draw: Draw, is_last: bool) -> bool {
        let space = self.masks().space();
        let action = Action::from_choices(&draw.choices, space);
        let step = Step { estimate: draw.estimate.clone(), ..step_of(action, self.observed(), self.masks()) };
        let continues = !is_last && self.see_past(action);
        self.steps.push(Step { continues, ..step });
        if action != Action::Wait || self.taken.is_empty() {
            // A policy for any scene has more choices than this one.
            draw.probabilities.iter_mut().zip(HEADS).for_each(|(own, head)| own.truncate(head.size(space)));
            self.taken.push(Decision::for_reason(action, Reason::Policy(Box::new(draw))));
        }
        continues
    }

    /// Returns whether anything is left to choose after `action`.
    fn see_past(&mut self, action: Action) -> bool {
        let Some(slot) = action.slot() else { return false };
        let (situation, rules) = (self.observations.situation(self.env), &self.observations.rules);
        self.acted_on |= 1 << slot;
        let masks = match action {
            Action::Germinate { blueprint, style, .. } => {
                let (key, layout) = (SeedKey::new(slot, blueprint, style.blend()), self.layout.to_mut());
                layout.germinate(key, layout.units_for(key, None).unwrap_or_default());
                self.added = layout.size().parameters as isize - layout.catalog.host.parameters() as isize;
                rules.masks_after(self.acted_on, situation.slots, layout, situation.signals.epoch)
            }
            _ => self.masks().without(self.acted_on),
        };
        if masks.allows_only_waiting() {
            return false;
        }
        let situation = Situation { masks: &masks, added_parameters: self.added, ..situation };
        let description = self.observations.description(self.env, situation, &self.layout, self.acted_on);
        self.seen = description.map(|description| Box::new((masks, description)));
        self.seen.is_some()
    }

    /// All its actions; `None` if it has had none.
    pub fn decision(mut self) -> Option<Decision> {
        // Where every slot that was open to a step of the lifecycle took it, their order made no difference, and would
        // only add noise to what is learnt of where to grow.
        for step in &mut self.steps {
            let action = Action::from_choices(&step.choices, self.observations.space());
            let (Action::Advance { slot } | Action::Fossilize { slot }) = action else { continue };
            let alike = self.taken.iter().filter(|taken| taken.action.op() == action.op());
            let moved: u64 = alike.filter_map(|taken| Some(1 << taken.action.slot()?)).sum();
            let open = &mut step.masks[Head::Slot as usize];
            if *open & !moved == 0 {
                *open = 1 << slot;
            }
        }
        Some(Decision { steps: self.steps, ..self.taken.into_iter().reduce(Decision::and)? })
    }
}

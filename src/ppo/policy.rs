//! A policy's shape, its parameters and its normalisers.

use std::f64::consts::SQRT_2;
use std::num::NonZeroU16;

use esper_base::Result;
use esper_base::archive::Archive;
use esper_base::random::Stream;
use serde::{Deserialize, Serialize};

use super::Observed;
use super::normalizer::Normalizer;
use super::parameters::{Entries, Entry, Packer};
use super::spec::{BodySpec, FlatSizes, HeadSpec, OP, PerSlotSizes, Spec};
use crate::scene::PolicyKind;

/// The sizes inside a policy, which it stores. Those of its inputs and choices are the scene's.
#[derive(Serialize, Deserialize)]
enum Architecture {
    Flat(InnerSizes),
    PerSlot(InnerSizes),
}

#[derive(Serialize, Deserialize)]
struct InnerSizes {
    embedding: NonZeroU16,
    width: NonZeroU16,
    critic_hidden: NonZeroU16,
    heads_hidden: Vec<Vec<NonZeroU16>>,
}

impl InnerSizes {
    fn new(embedding: usize, width: usize, critic_hidden: usize, heads_hidden: &[&[usize]]) -> Self {
        let size = |&size: &usize| NonZeroU16::new(size as u16).unwrap_or(NonZeroU16::MAX);
        let heads_hidden = heads_hidden.iter().map(|hidden| hidden.iter().map(size).collect()).collect();
        Self {
            embedding: size(&embedding),
            width: size(&width),
            critic_hidden: size(&critic_hidden),
            heads_hidden,
        }
    }
}

/// The lengths of the host's row, a slot's and a candidate's in format 1.
pub(crate) const FIRST_ROWS: [usize; 3] = [58, 73, 17];

/// The migration of policies and checkpoints to format 2. Format 1 left out the sizes of a `Flat` policy, and all its
/// `PerSlot` ones read the same rows, once in an epoch.
pub(crate) fn store_architecture(archive: &mut Archive) -> Result<(), String> {
    let heads: &[&[usize]] = &[&[128], &[128], &[256, 128], &[128], &[128], &[128], &[128], &[128]];
    archive.put_missing_field("architecture", &Architecture::Flat(InnerSizes::new(4, 256, 128, heads)));
    archive.put_field("features", &FIRST_ROWS);
    archive.put_field("acts_once", &true);
    Ok(())
}

/// The kind of the policy in `archive`.
pub(crate) fn stored_kind(archive: &Archive) -> Result<PolicyKind, String> {
    Ok(match archive.field("architecture")? {
        Architecture::Flat(_) => PolicyKind::Flat,
        Architecture::PerSlot(_) => PolicyKind::PerSlot,
    })
}

/// Every tensor, and where each part's start among them.
#[derive(Debug, Clone)]
pub(super) struct TensorLayout {
    /// The layers of each of the body's parts that come before the encoder.
    pub readers: Vec<Vec<usize>>,
    pub encoder: usize,
    pub encoder_norm: usize,
    pub lstm: usize,
    pub lstm_norm: usize,
    /// For each head, its layers.
    pub heads: Vec<Vec<usize>>,
    pub critic: Vec<usize>,
    pub entries: Entries,
}

impl Spec {
    pub(super) fn layout(&self) -> TensorLayout {
        let (mut entries, width) = (Entries::default(), self.width);
        let (readers, inputs) = match self.body {
            BodySpec::Flat(sizes) => sizes.lay_out(&mut entries),
            BodySpec::PerSlot(sizes) => sizes.lay_out(&mut entries, width),
        };
        let head_sizes = |index: usize, head: &HeadSpec| {
            let (inputs, outputs) = match self.body {
                BodySpec::Flat(_) => (width, head.choices),
                BodySpec::PerSlot(sizes) => sizes.of_head(self, index),
            };
            [&[inputs], &head.hidden[..], &[outputs]].concat()
        };
        TensorLayout {
            readers,
            encoder: entries.linear("encoder", inputs, width, SQRT_2),
            encoder_norm: entries.norm("encoder_norm", width),
            lstm: entries.lstm(width),
            lstm_norm: entries.norm("lstm_norm", width),
            heads: (self.heads.iter().enumerate())
                .map(|(index, head)| {
                    entries.mlp(&format!("heads.{}", head.name), &head_sizes(index, head), 0.01)
                })
                .collect(),
            critic: entries.mlp("critic", &[width + self.ops(), self.critic_hidden, 1], 1.0),
            entries,
        }
    }

    fn architecture(&self) -> Architecture {
        let hidden: Vec<&[usize]> = self.heads.iter().map(|head| &head.hidden[..]).collect();
        let inner = |embedding| InnerSizes::new(embedding, self.width, self.critic_hidden, &hidden);
        match self.body {
            BodySpec::Flat(sizes) => Architecture::Flat(inner(sizes.embedding)),
            BodySpec::PerSlot(sizes) => Architecture::PerSlot(inner(sizes.embedding)),
        }
    }

    /// With the inner sizes of the policy in `archive`.
    fn with_stored_sizes(mut self, archive: &Archive) -> Result<Self, String> {
        let (embedding, stored) = match (&mut self.body, archive.field("architecture")?) {
            (BodySpec::Flat(sizes), Architecture::Flat(stored)) => (&mut sizes.embedding, stored),
            (BodySpec::PerSlot(sizes), Architecture::PerSlot(stored)) => {
                sizes.features = sizes.checked(archive.field("features")?)?;
                sizes.acts_once = archive.field("acts_once")?;
                (&mut sizes.embedding, stored)
            }
            _ => return Err(format!("this policy is not {:?}, as ppo.policy is", self.kind())),
        };
        let size = |size: NonZeroU16| usize::from(size.get());
        [*embedding, self.width, self.critic_hidden] =
            [stored.embedding, stored.width, stored.critic_hidden].map(size);
        for (head, hidden) in self.heads.iter_mut().zip(stored.heads_hidden) {
            head.hidden = hidden.into_iter().map(size).collect();
        }
        Ok(self)
    }

    /// The length of each kind of row in an observation.
    fn row_sizes(&self) -> Vec<usize> {
        match self.body {
            BodySpec::Flat(sizes) => vec![sizes.observation],
            BodySpec::PerSlot(sizes) => sizes.features.into(),
        }
    }

    pub fn kind(&self) -> PolicyKind {
        match self.body {
            BodySpec::Flat(_) => PolicyKind::Flat,
            BodySpec::PerSlot(_) => PolicyKind::PerSlot,
        }
    }

    /// Whether it takes at most one action in an epoch.
    pub fn acts_once(&self) -> bool {
        !matches!(self.body, BodySpec::PerSlot(sizes) if !sizes.acts_once)
    }

    /// That of `head`. Growth is unlikely for a policy that is asked again after each action. Every slot would else be
    /// taken soon whatever it chose, and it would never see what leaving one alone is worth.
    pub(super) fn prior(&self, head: usize) -> Vec<f32> {
        const OF_GROWING_AGAIN: f32 = -0.3;
        let mut prior = self.heads[head].prior.clone();
        if let (OP, BodySpec::PerSlot(PerSlotSizes { acts_once: false, growing_op, .. })) = (head, self.body)
        {
            prior.get_mut(growing_op).into_iter().for_each(|logit| *logit = OF_GROWING_AGAIN);
        }
        prior
    }

    pub fn ops(&self) -> usize {
        self.heads[0].choices
    }

    pub fn parameters(&self) -> usize {
        self.layout().entries.parameters()
    }
}

/// Everything needed to act. It runs on the CPU wherever the environments do.
#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub spec: Spec,
    pub(super) layout: TensorLayout,
    /// Flat.
    pub(super) values: Vec<f32>,
    /// For each kind of row in an observation.
    pub(super) normalizers: Vec<Normalizer>,
}

/// The header's fields for the normalisers, in order.
const NORMALIZERS: [&str; 3] = ["normalizer", "slot_normalizer", "candidate_normalizer"];

impl Policy {
    /// Divides the last layer of every head by `temperature`.
    pub fn soften(&mut self, temperature: f32) {
        for &weight in self.layout.heads.iter().filter_map(|layers| layers.last()) {
            for entry in &self.layout.entries.0[weight..=weight + 1] {
                self.values[entry.place.clone()].iter_mut().for_each(|value| *value /= temperature);
            }
        }
    }

    /// Random weights, with which each head plays its prior at this `strength`.
    pub fn new(spec: Spec, strength: f64, mut stream: Stream) -> Self {
        let layout = spec.layout();
        let mut values: Vec<_> = layout.entries.0.iter().map(|entry| entry.draw(&mut stream)).collect();
        for (index, (head, layers)) in spec.heads.iter().zip(&layout.heads).enumerate() {
            let biases = &mut values[layers[head.hidden.len()] + 1];
            biases
                .iter_mut()
                .zip(spec.prior(index))
                .for_each(|(bias, prior)| *bias += strength as f32 * prior);
        }
        Self::assemble(spec.row_sizes().into_iter().map(Normalizer::new).collect(), spec, values.concat())
    }

    fn assemble(normalizers: Vec<Normalizer>, spec: Spec, values: Vec<f32>) -> Self {
        Self { layout: spec.layout(), spec, values, normalizers }
    }

    pub(super) fn packer(&self) -> Packer<'_> {
        Packer { entries: &self.layout.entries.0, values: &self.values }
    }

    /// Each tensor's values.
    pub(super) fn split(&self) -> impl Iterator<Item = (&Entry, &[f32])> {
        self.layout.entries.0.iter().map(|entry| (entry, &self.values[entry.place.clone()]))
    }

    /// Moves the normalisers towards these observations.
    pub(super) fn learn_scales<'a>(&mut self, observations: impl Iterator<Item = Observed<'a>>) {
        for observed in observations {
            for (part, normalizer) in self.normalizers.iter_mut().enumerate() {
                match self.spec.body {
                    BodySpec::Flat(_) => normalizer.learn([observed.0].into_iter()),
                    BodySpec::PerSlot(sizes) => normalizer.learn(sizes.read(observed, part)),
                }
            }
        }
    }

    pub fn save(&self, archive: &mut Archive) {
        self.save_numbers(archive);
        archive.put_field("architecture", &self.spec.architecture());
        if let BodySpec::PerSlot(sizes) = self.spec.body {
            archive.put_field("features", &sizes.features);
            archive.put_field("acts_once", &sizes.acts_once);
        }
    }

    fn save_numbers(&self, archive: &mut Archive) {
        for (entry, values) in self.split() {
            archive.put(&entry.name, &entry.shape, values);
        }
        for (name, normalizer) in NORMALIZERS.into_iter().zip(&self.normalizers) {
            archive.put_field(name, normalizer);
        }
    }

    /// For another vocabulary, which `head` chooses from. `rows` has each new token's old index; one
    /// without gets the mean of the old ones' weights. Only a flat policy has a vocabulary.
    pub fn with_vocabulary(self, head: usize, rows: &[Option<usize>]) -> Self {
        let BodySpec::Flat(sizes) = self.spec.body else { return self };
        let (mut spec, old) = (self.spec.clone(), sizes.vocabulary);
        spec.body = BodySpec::Flat(FlatSizes { vocabulary: rows.len(), ..sizes });
        spec.heads[head].choices = rows.len();
        let last_layer = self.layout.heads[head][spec.heads[head].hidden.len()];
        let mut values = Vec::new();
        for (index, (entry, stored)) in self.split().enumerate() {
            let mut rest = stored;
            if [self.layout.readers[0][0], last_layer, last_layer + 1].contains(&index) {
                let width = stored.len() / entry.shape[0];
                let at = |row: usize, column: usize| stored[row * width + column];
                let mean = |column: usize| (0..old).map(|row| at(row, column)).sum::<f32>() / old as f32;
                for row in rows {
                    values.extend(
                        (0..width).map(|column| row.map_or_else(|| mean(column), |row| at(row, column))),
                    );
                }
                // The embedding has a last row for no token.
                rest = &stored[old * width..];
            }
            values.extend_from_slice(rest);
        }
        Self::assemble(self.normalizers, spec, values)
    }

    /// What progress files know it by.
    pub fn checksum(&self) -> String {
        let mut archive = Archive::default();
        self.save_numbers(&mut archive);
        if !self.spec.kind().is_flat() {
            archive.put_field("architecture", &self.spec.architecture());
        }
        archive.checksum()
    }

    pub fn load(spec: Spec, archive: &Archive) -> Result<Self, String> {
        let spec = spec.with_stored_sizes(archive)?;
        let tensor = |entry: &Entry| archive.tensor::<f32>(&entry.name, &entry.shape);
        let values = spec.layout().entries.0.iter().map(tensor).collect::<Result<Vec<_>, _>>()?;
        let normalizer = |(name, size): (&str, usize)| {
            let normalizer: Normalizer = archive.field(name)?;
            normalizer
                .fits(size)
                .then_some(normalizer)
                .ok_or_else(|| format!("the {name} is not for {size} values"))
        };
        let normalizers =
            NORMALIZERS.into_iter().zip(spec.row_sizes()).map(normalizer).collect::<Result<_, String>>()?;
        Ok(Self::assemble(normalizers, spec, values.concat()))
    }
}

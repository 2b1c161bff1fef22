//! A policy's shape, its parameters and its normaliser.

use std::num::NonZeroU16;
use std::ops::Range;

use rand::RngExt;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::normalizer::Normalizer;
use crate::error::Result;
use crate::random::Stream;
use crate::tensor::{self, Archive};

#[derive(Debug, Clone)]
pub(crate) struct HeadSpec {
    pub name: String,
    /// At most 64.
    pub choices: usize,
    pub hidden: Vec<usize>,
    pub entropy_weight: f64,
    /// Each choice's logit before any learning, for each unit of `ppo.prior`. Empty if they are equal.
    pub prior: Vec<f32>,
}

/// The sizes of a policy.
#[derive(Debug, Clone)]
pub(crate) struct Spec {
    pub observation: usize,
    /// Indices that come with each observation and are embedded; -1 is none.
    pub tokens: usize,
    pub vocabulary: usize,
    pub embedding: usize,
    /// Of the encoder and the LSTM.
    pub width: usize,
    pub critic_hidden: usize,
    /// The op's first.
    pub heads: Vec<HeadSpec>,
    /// How many of the first heads have their choices shown to the heads after them.
    pub leading_heads: usize,
}

/// The sizes inside a policy, which it stores. Those of its inputs and choices are the scene's.
#[derive(PartialEq, Serialize, Deserialize)]
enum Architecture {
    Flat {
        embedding: NonZeroU16,
        width: NonZeroU16,
        critic_hidden: NonZeroU16,
        heads_hidden: Vec<Vec<NonZeroU16>>,
    },
}

impl Architecture {
    fn flat(embedding: usize, width: usize, critic_hidden: usize, heads_hidden: &[&[usize]]) -> Self {
        let size = |&size: &usize| NonZeroU16::new(size as u16).unwrap_or(NonZeroU16::MAX);
        let heads_hidden = heads_hidden.iter().map(|hidden| hidden.iter().map(size).collect()).collect();
        Self::Flat {
            embedding: size(&embedding),
            width: size(&width),
            critic_hidden: size(&critic_hidden),
            heads_hidden,
        }
    }

    /// What a policy has if it stores none. Leaving this one out keeps a released policy's bytes.
    fn first() -> Self {
        Self::flat(4, 256, 128, &[&[128], &[128], &[256, 128], &[128], &[128], &[128], &[128], &[128]])
    }
}

#[derive(Debug, Clone, Copy)]
enum Init {
    Normal(f32),
    Orthogonal(f64),
    Constant(f32),
    /// 1 for the LSTM's forget gate, 0 for its others.
    ForgetBias,
}

/// A named part of the flat parameter vector.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub name: String,
    pub shape: Vec<usize>,
    init: Init,
}

impl Entry {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    fn draw(&self, stream: &mut Stream) -> Result<Vec<f32>> {
        let mut normal = |deviation: f32| {
            (0..self.len()).map(|_| deviation * stream.sample::<f32, _>(StandardNormal)).collect::<Vec<_>>()
        };
        Ok(match self.init {
            Init::Normal(deviation) => normal(deviation),
            Init::Constant(value) => vec![value; self.len()],
            Init::ForgetBias => (0..self.len()).map(|index| f32::from(4 * index / self.len() == 1)).collect(),
            Init::Orthogonal(gain) => {
                let (rows, columns) = (self.shape[0] as i64, self.shape[1] as i64);
                let tall = Tensor::from_slice(&normal(1.0)).view([rows.max(columns), rows.min(columns)]);
                let (q, r) = Tensor::f_linalg_qr(&tall, "reduced")?;
                // QR alone favours some signs; this makes the draw uniform.
                let q = q * r.diagonal(0, 0, 1).sign() * gain;
                tensor::read_back(&if rows < columns { q.tr() } else { q })?
            }
        })
    }
}

/// Every tensor, and where each part's start among them. A layer has its weight, then its bias.
#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub entries: Vec<Entry>,
    pub embedding: usize,
    pub encoder: usize,
    pub encoder_norm: usize,
    /// The weights of the input and of the hidden state, then their biases.
    pub lstm: usize,
    pub lstm_norm: usize,
    /// For each head, its layers.
    pub heads: Vec<Vec<usize>>,
    pub critic: usize,
}

impl Layout {
    /// Each entry's part of the flat parameters.
    pub fn places(&self) -> Vec<Range<usize>> {
        let place = |end: &mut usize, entry: &Entry| {
            *end += entry.len();
            Some(*end - entry.len()..*end)
        };
        self.entries.iter().scan(0, place).collect()
    }
}

impl Spec {
    pub(super) fn layout(&self) -> Layout {
        let entry =
            |name: &str, shape: &[usize], init| Entry { name: name.to_owned(), shape: shape.to_vec(), init };
        let layer = |name: &str, inputs: usize, outputs: usize, gain: f64| {
            let weight = entry(&format!("{name}.weight"), &[outputs, inputs], Init::Orthogonal(gain));
            [weight, entry(&format!("{name}.bias"), &[outputs], Init::Constant(0.0))]
        };
        let mlp = |name: &str, sizes: &[usize], last_gain: f64| {
            let gain = |index| if index + 2 == sizes.len() { last_gain } else { std::f64::consts::SQRT_2 };
            let layers = sizes.windows(2).enumerate();
            layers
                .flat_map(|(index, pair)| layer(&format!("{name}.{index}"), pair[0], pair[1], gain(index)))
                .collect::<Vec<_>>()
        };
        let width = self.width;
        let norm = |name: &str| {
            [("weight", 1.0), ("bias", 0.0)]
                .map(|(part, value)| entry(&format!("{name}.{part}"), &[width], Init::Constant(value)))
        };

        let mut entries = Vec::new();
        let mut add = |part: &[Entry]| {
            entries.extend_from_slice(part);
            entries.len() - part.len()
        };
        let inputs = self.observation + self.tokens * self.embedding;
        let [of_input, of_hidden] = ["ih", "hh"]
            .map(|side| entry(&format!("lstm.weight_{side}"), &[4 * width, width], Init::Orthogonal(1.0)));
        let lstm = [
            of_input,
            of_hidden,
            entry("lstm.bias_ih", &[4 * width], Init::ForgetBias),
            entry("lstm.bias_hh", &[4 * width], Init::Constant(0.0)),
        ];
        let head = |head: &HeadSpec| {
            mlp(
                &format!("heads.{}", head.name),
                &[&[width], &head.hidden[..], &[head.choices]].concat(),
                0.01,
            )
        };
        Layout {
            embedding: add(&[entry(
                "embedding.weight",
                &[self.vocabulary + 1, self.embedding],
                Init::Normal(0.02),
            )]),
            encoder: add(&layer("encoder", inputs, width, std::f64::consts::SQRT_2)),
            encoder_norm: add(&norm("encoder_norm")),
            lstm: add(&lstm),
            lstm_norm: add(&norm("lstm_norm")),
            heads: self.heads.iter().map(|spec| head(spec).chunks(2).map(&mut add).collect()).collect(),
            critic: add(&mlp("critic", &[width + self.ops(), self.critic_hidden, 1], 1.0)),
            entries,
        }
    }

    fn architecture(&self) -> Architecture {
        let hidden: Vec<&[usize]> = self.heads.iter().map(|head| &head.hidden[..]).collect();
        Architecture::flat(self.embedding, self.width, self.critic_hidden, &hidden)
    }

    /// With the inner sizes of the policy in `archive`.
    fn with_stored_sizes(mut self, archive: &Archive) -> Result<Self, String> {
        let Architecture::Flat { embedding, width, critic_hidden, heads_hidden } =
            archive.optional_field("architecture")?.unwrap_or_else(Architecture::first);
        let size = |size: NonZeroU16| usize::from(size.get());
        [self.embedding, self.width, self.critic_hidden] = [embedding, width, critic_hidden].map(size);
        for (head, hidden) in self.heads.iter_mut().zip(heads_hidden) {
            head.hidden = hidden.into_iter().map(size).collect();
        }
        Ok(self)
    }

    pub fn ops(&self) -> usize {
        self.heads[0].choices
    }

    pub fn parameters(&self) -> usize {
        self.layout().entries.iter().map(Entry::len).sum()
    }
}

/// Everything needed to act. It runs on the CPU wherever the environments do.
#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub spec: Spec,
    pub(super) layout: Layout,
    /// Flat.
    pub(super) values: Vec<f32>,
    pub(super) normalizer: Normalizer,
}

impl Policy {
    /// Random weights, with which each head plays its prior at this `strength`.
    pub fn new(spec: Spec, strength: f64, mut stream: Stream) -> Result<Self> {
        tensor::enter_cpu();
        let layout = spec.layout();
        let mut values =
            layout.entries.iter().map(|entry| entry.draw(&mut stream)).collect::<Result<Vec<_>>>()?;
        for (head, layers) in spec.heads.iter().zip(&layout.heads) {
            let biases = &mut values[layers[head.hidden.len()] + 1];
            biases.iter_mut().zip(&head.prior).for_each(|(bias, prior)| *bias += strength as f32 * prior);
        }
        Ok(Self::assemble(Normalizer::new(spec.observation), spec, values.concat()))
    }

    fn assemble(normalizer: Normalizer, spec: Spec, values: Vec<f32>) -> Self {
        Self { layout: spec.layout(), spec, values, normalizer }
    }

    /// Each tensor's values.
    pub(super) fn split(&self) -> impl Iterator<Item = (&Entry, &[f32])> {
        self.layout.entries.iter().zip(self.layout.places().into_iter().map(|place| &self.values[place]))
    }

    pub fn save(&self, archive: &mut Archive) {
        for (entry, values) in self.split() {
            archive.put(&entry.name, &entry.shape, values);
        }
        archive.put_field("normalizer", &self.normalizer);
        if self.spec.architecture() != Architecture::first() {
            archive.put_field("architecture", &self.spec.architecture());
        }
    }

    /// For another vocabulary, which `head` chooses from. `rows` has each new token's old index; one
    /// without gets the mean of the old ones' weights.
    pub fn with_vocabulary(self, head: usize, rows: &[Option<usize>]) -> Self {
        let (mut spec, old) = (self.spec.clone(), self.spec.vocabulary);
        (spec.vocabulary, spec.heads[head].choices) = (rows.len(), rows.len());
        let last_layer = self.layout.heads[head][spec.heads[head].hidden.len()];
        let mut values = Vec::new();
        for (index, (entry, stored)) in self.split().enumerate() {
            let mut rest = stored;
            if [self.layout.embedding, last_layer, last_layer + 1].contains(&index) {
                let width = entry.len() / entry.shape[0];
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
        Self::assemble(self.normalizer, spec, values)
    }

    pub fn checksum(&self) -> String {
        let mut archive = Archive::default();
        self.save(&mut archive);
        archive.checksum()
    }

    pub fn load(spec: Spec, archive: &Archive) -> Result<Self, String> {
        let spec = spec.with_stored_sizes(archive)?;
        let values = spec
            .layout()
            .entries
            .iter()
            .map(|entry| archive.tensor::<f32>(&entry.name, &entry.shape))
            .collect::<Result<Vec<_>, _>>()?;
        let normalizer: Normalizer = archive.field("normalizer")?;
        if !normalizer.fits(spec.observation) {
            return Err(format!("the normalizer is not for {} values", spec.observation));
        }
        Ok(Self::assemble(normalizer, spec, values.concat()))
    }
}

//! A policy's tensors: their names, shapes and starting values, laid out in one flat vector.

use std::f64::consts::SQRT_2;
use std::ops::Range;

use esper_base::random::Stream;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::layers::{Linear, Mlp, Norm};
use super::orthogonal::orthogonal;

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
    pub place: Range<usize>,
    init: Init,
}

impl Entry {
    pub fn draw(&self, stream: &mut Stream) -> Vec<f32> {
        let length = self.place.len();
        let mut normal = |deviation: f32| {
            (0..length).map(|_| deviation * stream.sample::<f32, _>(StandardNormal)).collect::<Vec<_>>()
        };
        match self.init {
            Init::Normal(deviation) => normal(deviation),
            Init::Constant(value) => vec![value; length],
            Init::ForgetBias => (0..length).map(|index| f32::from(4 * index / length == 1)).collect(),
            Init::Orthogonal(gain) => orthogonal(&normal(1.0), self.shape[0], self.shape[1], gain as f32),
        }
    }
}

/// Each method adds a layer's tensors, its weight and then its bias, and returns the index of the first.
#[derive(Debug, Clone, Default)]
pub(super) struct Entries(pub Vec<Entry>);

impl Entries {
    pub fn parameters(&self) -> usize {
        self.0.last().map_or(0, |entry| entry.place.end)
    }

    fn add(&mut self, name: String, shape: &[usize], init: Init) -> usize {
        let start = self.parameters();
        self.0.push(Entry {
            name,
            shape: shape.to_vec(),
            place: start..start + shape.iter().product::<usize>(),
            init,
        });
        self.0.len() - 1
    }

    pub fn embedding(&mut self, rows: usize, width: usize) -> usize {
        self.add("embedding.weight".to_owned(), &[rows, width], Init::Normal(0.02))
    }

    pub fn linear(&mut self, name: &str, inputs: usize, outputs: usize, gain: f64) -> usize {
        self.add(format!("{name}.weight"), &[outputs, inputs], Init::Orthogonal(gain));
        self.add(format!("{name}.bias"), &[outputs], Init::Constant(0.0)) - 1
    }

    /// Returns each layer's index.
    pub fn mlp(&mut self, name: &str, sizes: &[usize], last_gain: f64) -> Vec<usize> {
        let gain = |index| if index + 2 == sizes.len() { last_gain } else { SQRT_2 };
        let layers = sizes.windows(2).enumerate();
        layers
            .map(|(index, pair)| self.linear(&format!("{name}.{index}"), pair[0], pair[1], gain(index)))
            .collect()
    }

    pub fn norm(&mut self, name: &str, width: usize) -> usize {
        self.add(format!("{name}.weight"), &[width], Init::Constant(1.0));
        self.add(format!("{name}.bias"), &[width], Init::Constant(0.0)) - 1
    }

    /// The weights of the input and of the hidden state, then their biases.
    pub fn lstm(&mut self, width: usize) -> usize {
        let first = self.add("lstm.weight_ih".to_owned(), &[4 * width, width], Init::Orthogonal(1.0));
        self.add("lstm.weight_hh".to_owned(), &[4 * width, width], Init::Orthogonal(1.0));
        self.add("lstm.bias_ih".to_owned(), &[4 * width], Init::ForgetBias);
        self.add("lstm.bias_hh".to_owned(), &[4 * width], Init::Constant(0.0));
        first
    }
}

/// Makes layers of a policy's values, by the indices that [`Entries`] gave.
#[derive(Clone, Copy)]
pub(super) struct Packer<'a> {
    pub entries: &'a [Entry],
    pub values: &'a [f32],
}

impl Packer<'_> {
    pub fn linear(self, weight: usize, bias: usize) -> Linear {
        Linear::new(self.values, self.entries[weight].place.clone(), self.entries[bias].place.clone())
    }

    pub fn mlp(self, layers: &[usize]) -> Mlp {
        Mlp(layers.iter().map(|&at| self.linear(at, at + 1)).collect())
    }

    pub fn norm(self, at: usize) -> Norm {
        Norm::new(self.values, self.entries[at].place.start..self.entries[at + 1].place.end)
    }
}

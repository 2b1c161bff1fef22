//! Layers that exporters spell out in several nodes. Each is found from its last node, backwards.

use super::Result;
use super::features::{Features, Order};
use super::proto::Node;
use super::read::Reader;
use crate::{DraftNode, INPUT, Init, Layer, ValueId};

impl<'a> Reader<'a> {
    /// The layer that `node` ends, if it ends one.
    pub(super) fn pattern(&mut self, node: &'a Node) -> Option<Result<Features>> {
        match &node.op[..] {
            "Div" => self.spelt_norm(node).map(|(x, layer)| self.then(&x, layer)),
            // Other programs' transformers differ in ways that these would miss.
            "Reshape" if self.file.is_ours => {
                let (x, layer, starts) = self
                    .embedding(node)
                    .or_else(|| self.attention(node))
                    .or_else(|| self.faded_norm(node))?;
                let added = self.draft.add(DraftNode { starts, ..DraftNode::new("", layer, &[x]) });
                let axes = self.constant(node.input(1)).ok()?.values.len();
                Some(added.map(|id| self.laid_out(id, Order::ChannelsFirst, axes)))
            }
            _ => None,
        }
    }

    /// What the means that give `name` are taken of, and whether they take in its pixels beside its channels.
    fn mean_of(&self, name: &str) -> Option<(&'a str, &'a Node, bool)> {
        let mean = self.made_by(name, "ReduceMean").filter(|mean| mean.flag("keepdims", true))?;
        let pool = self.made_by(mean.input(0), "GlobalAveragePool");
        Some((pool.unwrap_or(mean).input(0), mean, pool.is_some()))
    }

    /// `(x - mean) / sqrt(variance + epsilon)`, over each pixel's channels or over a whole example.
    fn spelt_norm(&self, quotient: &Node) -> Option<(Features, Layer)> {
        let centred = self.made_by(quotient.input(0), "Sub")?;
        let padded = self.made_by(self.made_by(quotient.input(1), "Sqrt")?.input(0), "Add")?;
        let x = self.features(centred.input(0)).ok().filter(|x| !x.is_normalised)?;
        let single = |name: &str| {
            self.constant(name).ok().filter(|given| given.shape.len() <= x.sizes.len())?.scalar()
        };
        let (epsilon, is_image) = (single(padded.input(1))?, self.is_image(&x, Order::ChannelsFirst));
        // What the mean that gives `name` is taken of, and whether it is over the whole example.
        let mean = |name: &str, of: &dyn Fn(&str) -> bool| {
            let (source, node, pools) = self.mean_of(name)?;
            // A pool just before may be the layer's input, and no part of it.
            let pools = pools && !of(node.input(0));
            let is_whole = match self.reduced_axes(node, &x).ok()?[..] {
                [1, 2, 3] if is_image => true,
                [1] if is_image => pools,
                [axis] if !pools && self.has_channels_at(&x, axis) => false,
                _ => return None,
            };
            of(if pools { source } else { node.input(0) }).then_some(is_whole)
        };
        let is_square = |name: &str| {
            let by_product = self.made_by(name, "Mul").filter(|node| node.input(1) == centred.output());
            let by_power = self.made_by(name, "Pow").filter(|node| single(node.input(1)) == Some(2.0));
            by_product.or(by_power).is_some_and(|node| node.input(0) == centred.output())
        };
        let is_whole = mean(centred.input(1), &|name| name == centred.input(0))?;
        let layer =
            if is_whole { Layer::GroupNorm { groups: 1, epsilon } } else { Layer::LayerNorm { epsilon } };
        (mean(padded.input(0), &is_square)? == is_whole).then_some((x, layer))
    }

    fn faded_norm(&self, last: &Node) -> Option<(ValueId, Layer, Vec<Init>)> {
        let quotient = self.made_by(last.input(0), "Div")?;
        let centred = self.made_by(quotient.input(0), "Sub")?;
        let mean = self.made_by(centred.input(1), "ReduceMean")?;
        let weights = self.constant(self.made_by(mean.input(0), "Mul")?.input(1)).ok()?;
        let padded = self.made_by(self.made_by(quotient.input(1), "Sqrt")?.input(0), "Add")?;
        let x = self.features(self.made_by(centred.input(0), "Reshape")?.input(0)).ok()?;
        let groups = (mean.ints("axes")?.len() > 1).then_some(*weights.shape.first()?);
        let (epsilon, alphas) = (self.constant(padded.input(1)).ok()?.scalar()?, weights.values.to_vec());
        Some((x.id, Layer::FadedNorm { groups, epsilon, alphas }, Vec::new()))
    }

    fn embedding(&self, last: &Node) -> Option<(ValueId, Layer, Vec<Init>)> {
        let sum = self.made_by(self.made_by(last.input(0), "Transpose")?.input(0), "Add")?;
        let gather =
            self.made_by(sum.input(0), "Gather").filter(|gather| gather.input(1) == self.file.ends[0])?;
        let (table, positions) = (self.constant(gather.input(0)).ok()?, self.constant(sum.input(1)).ok()?);
        let [vocabulary @ 256, channels] = table.shape[..] else { return None };
        Some((
            INPUT,
            Layer::Embed { vocabulary, channels },
            vec![Init::Given(table.values), Init::Given(positions.values)],
        ))
    }

    fn attention(&self, last: &Node) -> Option<(ValueId, Layer, Vec<Init>)> {
        let product = self.made_by(last.input(0), "MatMul")?;
        let parts = self.made_by(self.made_by(product.input(0), "Gather")?.input(0), "Reshape")?;
        let [_, 3, heads, _, tokens] = self.constant(parts.input(1)).ok()?.ints().ok()?[..] else {
            return None;
        };
        let scores = self.made_by(self.made_by(product.input(1), "Transpose")?.input(0), "Softmax")?.input(0);
        // The mask picks the scores that are seen or, in format 1's first exports, adds 0 to them.
        let (mask, seen) = match self.made_by(scores, "Where") {
            Some(choice) => (choice.input(0), 1.0),
            None => (self.made_by(scores, "Add")?.input(1), 0.0),
        };
        let window = self
            .constant(mask)
            .ok()?
            .values
            .iter()
            .rev()
            .take(tokens as usize)
            .filter(|&&value| value == seen)
            .count();
        Some((
            self.features(parts.input(0)).ok()?.id,
            Layer::Attend { heads: heads as usize, window },
            Vec::new(),
        ))
    }
}

//! The operators that change only how a tensor is laid out.

use esper_base::Shape;

use super::constants::Constant;
use super::features::{Features, Order};
use super::proto::Node;
use super::read::Reader;
use super::{OnnxInput, Result, sizes};
use crate::{Layer, ValueId};

const MIXES_EXAMPLES: &str =
    "it moves the axis of the batch, or puts features into it; each example must stay by itself";

/// Those of a batch of series, which have no height.
pub(super) const SERIES_AXES: usize = 3;

/// Those of a batch of one, with this many `axes`.
fn image_sizes(shape: Shape, order: Order, axes: usize) -> Vec<usize> {
    let sides = shape.sides();
    let sides = &sides[usize::from(axes == SERIES_AXES && shape.height == 1)..];
    if order == Order::ChannelsLast {
        [&[1], sides, &[shape.channels]].concat()
    } else {
        [&[1, shape.channels], sides].concat()
    }
}

impl Reader<'_> {
    pub fn shape(&self, x: &Features) -> Shape {
        self.draft.shape(x.id)
    }

    /// The value `id` as an image.
    pub fn image(&self, id: ValueId, order: Order) -> Features {
        self.laid_out(id, order, 4)
    }

    /// As an image or a series, whichever has this many `axes`.
    pub fn laid_out(&self, id: ValueId, order: Order, axes: usize) -> Features {
        let sizes = image_sizes(self.draft.shape(id), order, axes);
        Features { id, sizes, order, is_shared: false, is_normalised: false }
    }

    /// With one pixel or one channel, it is in both orders.
    pub fn is_in(&self, x: &Features, order: Order) -> bool {
        let shape = self.shape(x);
        x.order == order
            || !matches!(x.order, Order::FlattenedLast(_)) && (shape.pixels() == 1 || shape.channels == 1)
    }

    /// In a file for series, a series counts too.
    pub fn is_image(&self, x: &Features, order: Order) -> bool {
        let axes = if matches!(self.file.input, OnnxInput::Series { .. }) { x.sizes.len() } else { 4 };
        self.is_in(x, order) && x.sizes == image_sizes(self.shape(x), order, axes)
    }

    /// Whether `axis` of `x` counts its channels, and nothing else.
    pub fn has_channels_at(&self, x: &Features, axis: usize) -> bool {
        let (shape, are_ones) = (self.shape(x), |sizes: &[usize]| sizes.iter().all(|&size| size == 1));
        let is_placed = || match x.order {
            _ if shape.pixels() == 1 || shape.channels == 1 => true,
            Order::ChannelsLast => are_ones(&x.sizes[axis + 1..]),
            _ => are_ones(&x.sizes[..axis]),
        };
        x.sizes.get(axis) == Some(&shape.channels) && is_placed() && (axis > 0 || self.file.is_for_one())
    }

    pub fn has_channels_last(&self, x: &Features) -> bool {
        x.sizes.len().checked_sub(1).is_some_and(|last| self.has_channels_at(x, last))
    }

    /// `x` with other `sizes`. A vector of an image's values becomes a layer.
    pub fn viewed(&mut self, x: Features, sizes: Vec<usize>) -> Result<Features> {
        let shape = self.shape(&x);
        // Others' exporters turn a series of one channel by such a reshape.
        let is_ours = self.file.is_ours && matches!(self.file.input, OnnxInput::Series { .. });
        let is_vector =
            matches!(sizes[..], [_] | [1, _] | [1, _, 1, 1]) || is_ours && matches!(sizes[..], [1, _, 1]);
        if !is_vector || shape.pixels() == 1 || sizes == x.sizes {
            return Ok(Features { sizes, ..x });
        }
        let is_first = self.is_in(&x, Order::ChannelsFirst);
        let order = if is_first { Order::ChannelsFirst } else { Order::FlattenedLast(shape) };
        Ok(Features { id: self.draft.then(x.id, Layer::Flatten)?, sizes, order, ..x })
    }

    pub fn shape_of(&self, node: &Node, x: &Features) -> Constant {
        let size =
            |axis: usize| if axis == 0 && !self.file.is_for_one() { f32::NAN } else { x.sizes[axis] as f32 };
        Constant::of_ints(
            sizes::range(node.int("start", 0), node.int("end", i64::MAX), x.sizes.len()).map(size),
        )
    }

    /// Reshape, Flatten, Squeeze and Unsqueeze.
    pub fn reshape(&mut self, node: &Node, x: Features) -> Result<Features> {
        let (op, rank) = (&node.op[..], x.sizes.len());
        let (sizes, keeps_batch) = match op {
            "Reshape" => {
                let mut wanted = self.constant(node.input(1))?;
                let first = wanted.values.first().copied().unwrap_or(0.0);
                // A model whose batch is open may still have been written for one example.
                let is_batch = first.is_nan() || first == self.file.batch.unwrap_or(1) as f32;
                if is_batch {
                    wanted.values = [1.0].iter().chain(wanted.values.iter().skip(1)).copied().collect();
                }
                let sizes = sizes::reshaped(node, &x.sizes, &wanted.ints()?)?;
                let keeps_batch = (is_batch || first <= 0.0) && sizes.first() == Some(&1);
                (sizes, keeps_batch)
            }
            "Flatten" => {
                let given = node.int("axis", 1);
                let axis = if given == rank as i64 { rank } else { sizes::axis(given, rank)? };
                let sizes =
                    Vec::from(<[_; 2]>::from(x.sizes.split_at(axis)).map(|part| part.iter().product()));
                let keeps_batch = axis > 0 && sizes[0] == 1;
                (sizes, keeps_batch)
            }
            _ => match self.whole_numbers(node, 1, "axes")? {
                None if !self.file.is_for_one() => {
                    ([vec![1], sizes::with_axes(op, &x.sizes, None)?].concat(), true)
                }
                given => {
                    let sizes = sizes::with_axes(op, &x.sizes, given.clone())?;
                    let is_first = |&axis: &i64| sizes::axis(axis, rank.max(sizes.len())) == Ok(0);
                    let keeps_batch = !given.iter().flatten().any(is_first);
                    (sizes, keeps_batch)
                }
            },
        };
        if !keeps_batch && !self.file.is_for_one() {
            return Err(MIXES_EXAMPLES.to_owned());
        }
        if sizes.len() > 1 && sizes[0] > 1 {
            return Err(format!("it turns {:?} into {sizes:?}, which puts features into the batch", x.sizes));
        }
        self.viewed(x, sizes)
    }

    /// `first` is the first of the node's inputs.
    pub fn concatenate(&mut self, node: &Node, first: &Features) -> Result<Features> {
        let axis = sizes::axis(node.int("axis", 1), first.sizes.len())?;
        let mut joined = first.like(first.id);
        for (index, name) in node.inputs.iter().enumerate() {
            let next = self.features(name)?;
            // With one channel a value is in both orders, so the axis tells.
            let order = if axis == 1 { Order::ChannelsFirst } else { Order::ChannelsLast };
            let is_vector = self.shape(&next).pixels() == 1 && !matches!(next.order, Order::FlattenedLast(_));
            let is_image = (axis == 1 || axis + 1 == next.sizes.len()) && self.is_image(&next, order);
            let mut sizes = next.sizes.clone();
            sizes.get_mut(axis).into_iter().for_each(|size| *size = joined.sizes[axis]);
            if axis == 0
                || !self.has_channels_at(&next, axis)
                || !(is_vector || is_image)
                || sizes != joined.sizes
            {
                return Err(
                    "its `axis` must be that of the channels, and its inputs alike in all others".to_owned()
                );
            }
            if index > 0 {
                sizes[axis] += next.sizes[axis];
                joined = Features {
                    id: self.draft.join(joined.id, Layer::Concat, next.id)?,
                    sizes,
                    order,
                    ..joined
                };
            }
        }
        Ok(if node.inputs.len() == 1 { first.clone() } else { joined })
    }

    pub fn transpose(&mut self, node: &Node, x: Features) -> Result<Features> {
        let reversed: Vec<i64> = (0..x.sizes.len() as i64).rev().collect();
        let given = node.ints("perm").unwrap_or(&reversed);
        let is_whole = given.len() == x.sizes.len() && sizes::axes(given, x.sizes.len()).is_ok();
        let moves =
            sizes::checked(given).ok().filter(|_| is_whole).ok_or("its `perm` does not fit its input")?;
        let sizes: Vec<usize> = moves.iter().map(|&axis| x.sizes[axis]).collect();
        match moves[..] {
            [first, ..] if first > 0 => Err(MIXES_EXAMPLES.to_owned()),
            [0, 2, 3, 1] | [0, 2, 1] if self.is_image(&x, Order::ChannelsFirst) => {
                Ok(Features { sizes, order: Order::ChannelsLast, ..x })
            }
            [0, 3, 1, 2] | [0, 2, 1] if self.is_image(&x, Order::ChannelsLast) => {
                Ok(Features { sizes, order: Order::ChannelsFirst, ..x })
            }
            _ if moves.iter().filter(|&&axis| x.sizes[axis] > 1).is_sorted() => self.viewed(x, sizes),
            _ => Err("it may only move an image's channels to the end, or back".to_owned()),
        }
    }
}

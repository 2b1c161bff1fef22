//! Adding layers that start from a file's tensors, which go by PyTorch's names.

use std::sync::Arc;

use esper_base::Shape;
use esper_kernels::Window;
use safetensors::SafeTensors;

use super::Result;
use crate::{Draft, DraftNode, Init, Layer, NORM_EPSILON, ValueId};

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Identity,
    Relu,
    HardSwish,
}

/// A convolution without a bias, which a BatchNorm follows.
#[derive(Clone, Copy)]
pub(super) enum Conv {
    /// Its channels, kernel and stride.
    Full(usize, usize, usize),
    /// Its channels.
    Pointwise(usize),
    /// Its kernel and stride.
    Depthwise(usize, usize),
}

pub(super) struct Builder<'a> {
    pub draft: Draft,
    /// The blocks to keep; `None` is the whole network.
    blocks: Option<usize>,
    tensors: Option<SafeTensors<'a>>,
}

impl<'a> Builder<'a> {
    pub fn new(input: Shape, blocks: Option<usize>, file: Option<&'a [u8]>) -> Result<Self> {
        let tensors = file.map(SafeTensors::deserialize).transpose().map_err(|cause| cause.to_string())?;
        Ok(Self { draft: Draft::new(input), blocks, tensors })
    }

    /// Whether it keeps the layers between the blocks and the last one.
    pub fn is_whole(&self) -> bool {
        self.blocks.is_none()
    }

    /// Adds the block that `layers` make of `x`, with a place for slots after it, unless there are enough.
    pub fn block(
        &mut self,
        x: ValueId,
        layers: impl FnOnce(&mut Self) -> Result<ValueId>,
    ) -> Result<ValueId> {
        if self.blocks == Some(self.draft.blocks()) {
            return Ok(x);
        }
        let y = layers(self)?;
        self.draft.place(y, None, false)
    }

    fn stored(&mut self, name: &str, x: ValueId, layer: Layer) -> Result<ValueId> {
        let mut node = DraftNode::new(name, layer, &[x]);
        if let Some(tensors) = &self.tensors {
            let read = |ending: &str| -> Result<Arc<[f32]>> {
                let tensor =
                    tensors.tensor(&format!("{name}.{ending}")).map_err(|cause| cause.to_string())?;
                Ok(tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
            };
            node.starts.push(Init::Given(read("weight")?));
            if !matches!(node.layer, Layer::Conv { bias: false, .. }) {
                node.starts.push(Init::Given(read("bias")?));
            }
            if node.layer.is_norm() {
                node.statistics = Some([read("running_mean")?, read("running_var")?].concat().into());
            }
        }
        self.draft.add(node)
    }

    fn activated(&mut self, x: ValueId, activation: Activation) -> Result<ValueId> {
        match activation {
            Activation::Identity => Ok(x),
            Activation::Relu => self.draft.then(x, Layer::Relu),
            Activation::HardSwish => self.draft.hard_swish(x),
        }
    }

    /// The `names` of the convolution and of its norm come after the `scope`.
    pub fn conv_norm(
        &mut self,
        scope: &str,
        names: [&str; 2],
        x: ValueId,
        conv: Conv,
        activation: Activation,
    ) -> Result<ValueId> {
        let inputs = self.draft.shape(x).channels;
        let (channels, kernel, stride, groups) = match conv {
            Conv::Full(channels, kernel, stride) => (channels, kernel, stride, 1),
            Conv::Pointwise(channels) => (channels, 1, 1, 1),
            Conv::Depthwise(kernel, stride) => (inputs, kernel, stride, inputs),
        };
        let layer =
            Layer::Conv { channels, window: Window::square(kernel, stride, kernel / 2), groups, bias: false };
        let y = self.stored(&format!("{scope}{}", names[0]), x, layer)?;
        let y =
            self.stored(&format!("{scope}{}", names[1]), y, Layer::BatchNorm { epsilon: NORM_EPSILON })?;
        self.activated(y, activation)
    }

    pub fn linear(
        &mut self,
        name: &str,
        x: ValueId,
        channels: usize,
        activation: Activation,
    ) -> Result<ValueId> {
        let y = self.stored(name, x, Layer::linear(channels, true))?;
        self.activated(y, activation)
    }

    /// `y` plus `x`, if its block `keeps_shape`.
    pub fn with_shortcut(&mut self, x: ValueId, y: ValueId, keeps_shape: bool) -> Result<ValueId> {
        if keeps_shape { self.draft.join(y, Layer::Add, x) } else { Ok(y) }
    }

    /// With the file's last layer if its name is `stored`, and else with a new one.
    pub fn finish(mut self, features: ValueId, classes: usize, stored: Option<&str>) -> Result<Draft> {
        match stored {
            Some(name) => self.linear(name, features, classes, Activation::Identity)?,
            None => self.draft.named("head.linear", features, Layer::linear(classes, true))?,
        };
        Ok(self.draft)
    }
}

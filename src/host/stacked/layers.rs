//! A plan's layers in libtorch, for many networks at once.
//!
//! Features are [batch, height, width, networks, channels]. Merging the last two axes gives a
//! channels-last image in which each network is one group of a grouped convolution.

use tch::{Kind, TchError, Tensor};

use crate::host::NORM_EPSILON;
use crate::host::plan::{Layer, Node, Plan, Segment};

type Result<T> = std::result::Result<T, TchError>;

/// The axis of features that tells networks apart.
pub(super) const NETWORKS: i64 = 3;

/// The networks that share a plan, ready to run.
pub(super) struct Module<'a> {
    pub plan: &'a Plan,
    /// For each of the plan's tensors, [networks, length].
    pub tensors: Vec<Tensor>,
    /// For each BatchNorm, [2, networks x channels]: the running means and variances.
    pub statistics: &'a [Tensor],
    /// BatchNorm's momentum while training.
    pub training: Option<f64>,
}

/// [batch, networks x channels, height, width], channels last.
fn image(x: &Tensor) -> Result<Tensor> {
    x.f_flatten(NETWORKS, -1)?.f_permute([0, 3, 1, 2])
}

impl Module<'_> {
    /// `None` if the segment is empty.
    pub fn forward(&self, segment: usize, input: &Tensor) -> Result<Option<Tensor>> {
        let segment = &self.plan.segments[segment];
        let mut values = vec![input.shallow_clone()];
        for node in &segment.nodes {
            values.push(self.layer(segment, node, &values)?);
        }
        Ok(values.pop().filter(|_| !segment.nodes.is_empty()))
    }

    fn layer(&self, segment: &Segment, node: &Node, values: &[Tensor]) -> Result<Tensor> {
        let x = &values[node.input];
        let networks = self.tensors[0].size()[0];
        let (inputs, channels) = (segment.shape(node.input).channels as i64, node.shape.channels as i64);
        let features =
            |image: Tensor| image.f_permute([0, 2, 3, 1])?.f_unflatten(NETWORKS, [networks, channels]);
        let flat = |tensor: usize| self.tensors[tensor].f_reshape([-1]).map(Some);
        let pool = |image: Tensor| image.f_max_pool2d([2, 2], [2, 2], [0, 0], [1, 1], true);
        let epsilon = f64::from(NORM_EPSILON);
        match node.layer {
            // For a row of tokens a batched product is far faster than a grouped convolution.
            Layer::Conv { weight, kernel: 1 } if node.shape.height == 1 && node.shape.width > 1 => {
                let weight = self.tensors[weight].f_reshape([networks, channels, inputs])?;
                Tensor::f_einsum("bhwni,noi->bhwno", &[x, &weight], None::<i64>)
            }
            Layer::Conv { weight, kernel } => {
                // The data has one copy for all networks, which makes the first layer a plain convolution.
                let (groups, side) = (x.size()[NETWORKS as usize], kernel as i64);
                let weight = self.tensors[weight].f_reshape([-1, inputs, side, side])?;
                features(image(x)?.f_conv2d(
                    &weight,
                    None::<Tensor>,
                    [1, 1],
                    [side / 2; 2],
                    [1, 1],
                    groups,
                )?)
            }
            Layer::Depthwise { weight } => {
                let weight = self.tensors[weight].f_reshape([-1, 1, 3, 3])?;
                features(image(x)?.f_conv2d(
                    &weight,
                    None::<Tensor>,
                    [1, 1],
                    [1, 1],
                    [1, 1],
                    networks * channels,
                )?)
            }
            Layer::Bias { bias } => x.f_add(&self.tensors[bias]),
            Layer::BatchNormRelu { scale, shift, statistics, pool: pooled } => {
                let running = &self.statistics
                    [self.plan.statistics.partition_point(|(_, range)| range.start < statistics)];
                let (mean, variance) = (Some(running.f_get(0)?), Some(running.f_get(1)?));
                let (training, momentum) = (self.training.is_some(), self.training.unwrap_or(0.0));
                let y = image(x)?.f_batch_norm(
                    flat(scale)?,
                    flat(shift)?,
                    mean,
                    variance,
                    training,
                    momentum,
                    epsilon,
                    true,
                )?;
                // Pooling first leaves the ReLU a quarter of the work.
                features(if pooled { pool(y)? } else { y }.f_relu()?)
            }
            Layer::GroupNorm { scale, shift, relu } => {
                let x = image(&x.f_to_kind(Kind::Float)?)?;
                let normalise =
                    |x: &Tensor| x.f_group_norm(networks, flat(scale)?, flat(shift)?, epsilon, true);
                // libtorch's channels-last backward pass crashes if the input needs no gradient,
                // as an isolated seed's does not. Three axes keep clear of that kernel.
                let crashes = self.tensors[scale].requires_grad() && !x.requires_grad();
                let y = if crashes { normalise(&x.f_flatten(2, 3)?)?.f_view_as(&x)? } else { normalise(&x)? };
                features(if relu { y.f_relu()? } else { y })
            }
            Layer::LayerNorm { scale, shift } => {
                let y = x.f_to_kind(Kind::Float)?.f_layer_norm(
                    [channels],
                    None::<Tensor>,
                    None,
                    epsilon,
                    true,
                )?;
                self.tensors[shift].f_addcmul(&y, &self.tensors[scale])
            }
            Layer::Embed { table, positions } => {
                // [tokens, networks, channels]
                let rows = |tensor: usize| {
                    self.tensors[tensor].f_reshape([networks, -1, channels])?.f_transpose(0, 1)
                };
                let tokens = x.f_to_kind(Kind::Int64)?.f_reshape([-1])?;
                let shape = [-1, 1, node.shape.width as i64, networks, channels];
                rows(table)?
                    .f_contiguous()?
                    .f_index_select(0, &tokens)?
                    .f_view(shape)?
                    .f_add(&rows(positions)?)
            }
            Layer::Attend { heads, window } => attend(x, heads as i64, window as i64),
            Layer::Gelu => x.f_gelu("none"),
            Layer::MaxPool => features(pool(image(x)?)?),
            Layer::Mean => x.f_mean_dim([1_i64, 2].as_slice(), true, None),
            Layer::Relu => x.f_relu(),
            Layer::Sigmoid => x.f_sigmoid(),
            Layer::Tanh => x.f_tanh(),
            Layer::Offset { by } => x.f_add_scalar(f64::from(by)),
            Layer::TanhScale { scale } => x.f_mul(&self.tensors[scale].f_tanh()?),
            Layer::Mul { other } => x.f_mul(&values[other]),
            Layer::Add { other } => x.f_add(&values[other]),
            Layer::Sub { other } => x.f_sub(&values[other]),
        }
    }
}

/// Every network's heads attend side by side.
fn attend(x: &Tensor, heads: i64, window: i64) -> Result<Tensor> {
    let (batch, _, tokens, networks, _) = x.size5()?;
    // Each [batch, networks x heads, tokens, size].
    let parts = x.f_reshape([batch, tokens, networks, 3, heads, -1])?.f_permute([3, 0, 2, 4, 1, 5])?;
    let parts = parts.f_flatten(2, 3)?.f_unbind(0)?;
    let band = || Tensor::f_ones([tokens, tokens], (Kind::Bool, x.device()))?.f_tril(0)?.f_triu(1 - window);
    let mask = (window < tokens).then(band).transpose()?;
    let causal = mask.is_none();
    Tensor::f_scaled_dot_product_attention(&parts[0], &parts[1], &parts[2], mask, 0.0, causal, None, false)?
        .f_transpose(1, 2)?
        .f_reshape([batch, 1, tokens, networks, -1])
}

/// Each network's summed cross-entropy: [networks].
pub(super) fn loss_sums(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let logs = logits.f_flatten(0, 2)?.f_log_softmax(-1, Kind::Float)?;
    let labels = labels.f_view([-1, 1, 1])?.f_expand([-1, logs.size()[1], 1], false)?;
    logs.f_gather(2, &labels, false)?.f_sum_dim_intlist([0_i64, 2].as_slice(), false, None)?.f_neg()
}

/// Each network's count of right answers: [networks].
pub(super) fn correct_counts(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let guesses = logits.f_flatten(0, 2)?.f_argmax(-1, false)?;
    guesses.f_eq_tensor(&labels.f_view([-1, 1])?)?.f_sum_dim_intlist(0, false, Kind::Float)
}

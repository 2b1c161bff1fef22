//! A graph's layers in libtorch, for many networks at once.
//!
//! Features are [batch, height, width, networks, channels]. Merging the last two axes gives a
//! channels-last image in which each network is one group of a grouped convolution.

use tch::{Kind, TchError, Tensor};

use crate::backend::dropout;
use crate::data::Shape;
use crate::network::{Graph, Layer, Node, Step, Window};

type Result<T> = std::result::Result<T, TchError>;

/// The axis of features that tells networks apart.
pub(super) const NETWORKS: i64 = 3;

const SMALL_GROUP: usize = 16;

/// The networks that share a graph, ready to run.
pub(super) struct Module<'a> {
    pub graph: &'a Graph,
    /// For each of the graph's tensors, [networks, length].
    pub tensors: Vec<Tensor>,
    /// For each BatchNorm, [2, networks x channels]: the running means and variances.
    pub statistics: &'a [Tensor],
    pub training: Option<Training>,
}

/// What BatchNorm and dropout need to know of a training batch.
pub(super) struct Training {
    pub momentum: f32,
    /// Each network's key for dropout.
    pub noise: Vec<u32>,
}

/// [batch, networks x channels, height, width], channels last.
fn image(x: &Tensor) -> Result<Tensor> {
    x.f_flatten(NETWORKS, -1)?.f_permute([0, 3, 1, 2])
}

/// Features with a copy for each of `networks`. The data has one for all, as has what no weight has touched.
pub(super) fn for_each_network(x: &Tensor, networks: i64) -> Result<Tensor> {
    if x.size()[NETWORKS as usize] == networks {
        Ok(x.shallow_clone())
    } else {
        x.f_repeat([1, 1, 1, networks, 1])
    }
}

fn pair(sizes: [usize; 2]) -> [i64; 2] {
    sizes.map(|size| size as i64)
}

fn padded(image: Tensor, window: Window, value: f64) -> Result<Tensor> {
    let padding =
        [window.before[1], window.after[1], window.before[0], window.after[0]].map(|size| size as i64);
    if padding == [0; 4] { Ok(image) } else { image.f_pad(padding, "constant", value) }
}

fn halved(image: &Tensor) -> Result<Tensor> {
    image.f_max_pool2d([2, 2], [2, 2], [0, 0], [1, 1], true)
}

fn average_pool(image: Tensor, window: Window) -> Result<Tensor> {
    padded(image, window, 0.0)?.f_avg_pool2d(
        pair(window.kernel),
        pair(window.stride),
        [0, 0],
        false,
        true,
        None,
    )
}

impl Module<'_> {
    /// The values of a seed's graph. A port that `ports` lacks gives zeros.
    pub fn forward(&self, input: Tensor, ports: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
        let mut values = vec![input];
        for step in &self.graph.steps {
            let Node { layer, inputs, .. } = &self.graph.nodes[step.node];
            let output = match layer {
                &Layer::Port { index, .. } if let Some(given) = &ports[index] => given.shallow_clone(),
                _ => self.step(step, [&values[inputs[0]], &values[inputs[inputs.len() - 1]]])?,
            };
            values.resize_with(step.output, Tensor::new);
            values.push(output);
        }
        Ok(values)
    }

    pub fn networks(&self) -> i64 {
        self.tensors[0].size()[0]
    }

    pub fn step(&self, step: &Step, [x, other]: [&Tensor; 2]) -> Result<Tensor> {
        let (node, networks) = (&self.graph.nodes[step.node], self.networks());
        let (input, channels) = (self.graph.shape(node.inputs[0]), node.shape.channels as i64);
        let tensors = &self.tensors[node.tensors.clone()];
        let features = |image: Tensor| image.f_permute([0, 2, 3, 1])?.f_unflatten(NETWORKS, [-1, channels]);
        let rectified = |image: Tensor| features(if step.relu { image.f_relu()? } else { image });
        // With one channel a network this would be a strided view, which BatchNorm's backward pass misreads.
        let flat = |tensor: usize| tensors[tensor].f_contiguous()?.f_view([-1]).map(Some);
        match node.layer {
            Layer::Conv { window, groups, bias, .. } => {
                let y = self.convolve(node, x, input, window, groups as i64)?;
                if bias { y.f_add(&tensors[1]) } else { Ok(y) }
            }
            Layer::BatchNorm { epsilon } => {
                let earlier =
                    self.graph.batch_norms().take_while(|other| other.statistics != node.statistics).count();
                let running = &self.statistics[earlier];
                let (mean, variance) = (Some(running.f_get(0)?), Some(running.f_get(1)?));
                let momentum = self.training.as_ref().map(|training| f64::from(training.momentum));
                let y = image(&for_each_network(x, networks)?)?.f_batch_norm(
                    flat(0)?,
                    flat(1)?,
                    mean,
                    variance,
                    momentum.is_some(),
                    momentum.unwrap_or(0.0),
                    epsilon.into(),
                    true,
                )?;
                // Pooling first leaves the ReLU a quarter of the work.
                rectified(if step.pool { halved(&y)? } else { y })
            }
            Layer::GroupNorm { groups, epsilon } => {
                let x = image(&for_each_network(x, networks)?.f_to_kind(Kind::Float)?)?;
                let normalise = |x: &Tensor| {
                    x.f_group_norm(networks * groups as i64, flat(0)?, flat(1)?, epsilon.into(), true)
                };
                // libtorch's channels-last backward pass crashes if the input needs no gradient,
                // as an isolated seed's does not. Three axes keep clear of that kernel.
                let crashes = tensors[0].requires_grad() && !x.requires_grad();
                // Its channels-last forward pass also loses the variance of values that are close, as one
                // channel's or a few pixels' can be.
                rectified(if crashes || groups > 1 || input.len() < SMALL_GROUP {
                    normalise(&x.f_flatten(2, 3)?)?.f_view_as(&x)?
                } else {
                    normalise(&x)?
                })
            }
            Layer::LayerNorm { epsilon } => {
                let y = x.f_to_kind(Kind::Float)?.f_layer_norm(
                    [channels],
                    None::<Tensor>,
                    None,
                    epsilon.into(),
                    true,
                )?;
                tensors[1].f_addcmul(&y, &tensors[0])
            }
            Layer::Relu => x.f_relu(),
            Layer::LeakyRelu { slope } => x.f_where_self(&x.f_gt(0.0)?, &x.f_mul_scalar(f64::from(slope))?),
            Layer::Clip { low, high } => x.f_clamp(f64::from(low), f64::from(high)),
            Layer::Gelu => x.f_gelu("none"),
            Layer::Sigmoid => x.f_sigmoid(),
            Layer::Tanh => x.f_tanh(),
            Layer::MaxPool { window } if window.halves(input) => features(halved(&image(x)?)?),
            Layer::MaxPool { window } => {
                let image = padded(image(x)?, window, f64::NEG_INFINITY)?;
                features(image.f_max_pool2d(
                    pair(window.kernel),
                    pair(window.stride),
                    [0, 0],
                    [1, 1],
                    false,
                )?)
            }
            Layer::AvgPool { window, count_padding: true } => features(average_pool(image(x)?, window)?),
            Layer::AvgPool { window, count_padding: false } => {
                let ones = Tensor::f_ones(
                    [1, 1, input.height as i64, input.width as i64],
                    (x.f_kind()?, x.device()),
                )?;
                features(average_pool(image(x)?, window)?.f_div(&average_pool(ones, window)?)?)
            }
            Layer::Mean => x.f_mean_dim([1_i64, 2].as_slice(), true, None),
            Layer::Flatten => x.f_permute([0, 3, 4, 1, 2])?.f_reshape([x.size()[0], 1, 1, -1, channels]),
            Layer::Add => x.f_add(other),
            Layer::Sub => x.f_sub(other),
            Layer::Mul => x.f_mul(other),
            Layer::Rescale { ref scale, ref offset } => match (&scale[..], &offset[..]) {
                ([1.0], &[offset]) => x.f_add_scalar(f64::from(offset)),
                (&[scale], &[offset]) => x.f_mul_scalar(f64::from(scale))?.f_add_scalar(f64::from(offset)),
                _ => {
                    let upload = |values: &[f32]| Tensor::f_from_slice(values)?.f_to(x.device());
                    upload(offset)?.f_addcmul(x, &upload(scale)?)
                }
            },
            Layer::TanhScale => x.f_mul(&tensors[0].f_tanh()?),
            Layer::Dropout { rate } => match &self.training {
                Some(training) => dropped(
                    x,
                    input,
                    rate,
                    training.noise.iter().map(|&noise| dropout::narrowed(noise, step.node)),
                ),
                None => Ok(x.shallow_clone()),
            },
            Layer::Embed { .. } => {
                // [tokens, networks, channels]
                let rows =
                    |tensor: usize| tensors[tensor].f_reshape([networks, -1, channels])?.f_transpose(0, 1);
                let tokens = x.f_to_kind(Kind::Int64)?.f_reshape([-1])?;
                let shape = [-1, 1, node.shape.width as i64, networks, channels];
                rows(0)?.f_contiguous()?.f_index_select(0, &tokens)?.f_view(shape)?.f_add(&rows(1)?)
            }
            Layer::Attend { heads, window } => attend(x, heads as i64, window as i64),
            Layer::Slot { .. } | Layer::Merge { .. } => Ok(x.shallow_clone()),
            Layer::Port { shape, .. } => {
                let sizes = [x.size()[0], shape.height as i64, shape.width as i64, networks, channels];
                Tensor::f_zeros(sizes, (x.f_kind()?, x.device()))
            }
        }
    }

    fn convolve(&self, node: &Node, x: &Tensor, input: Shape, window: Window, groups: i64) -> Result<Tensor> {
        let (weight, networks) = (&self.tensors[node.tensors.start], self.networks());
        let (inputs, channels) = (input.channels as i64 / groups, node.shape.channels as i64);
        // On the CPU libtorch can corrupt the heap when a 1x1 kernel strides over few channels.
        if window.kernel == [1, 1] && window.stride != [1, 1] {
            let [down, across] = pair(window.stride);
            let read = x.f_slice(1, None, None, down)?.f_slice(2, None, None, across)?.f_contiguous()?;
            let input = Shape { channels: input.channels, ..node.shape };
            return self.convolve(node, &read, input, Window::same(1), groups);
        }
        // For a row of tokens a batched product is far faster than a grouped convolution.
        if window == Window::same(1) && groups == 1 && input.height == 1 && input.width > 1 {
            let weight = weight.f_reshape([networks, channels, inputs])?;
            return Tensor::f_einsum(
                "bhwni,noi->bhwno",
                &[&for_each_network(x, networks)?, &weight],
                None::<i64>,
            );
        }
        // One copy of the data for all networks makes the first layer a plain convolution.
        let x = if groups == 1 { x.shallow_clone() } else { for_each_network(x, networks)? };
        let (image, padding) = match window.before == window.after {
            true => (image(&x)?, pair(window.before)),
            false => (padded(image(&x)?, window, 0.0)?, [0, 0]),
        };
        let [rows, columns] = pair(window.kernel);
        let (weight, groups) =
            (weight.f_reshape([-1, inputs, rows, columns])?, groups * x.size()[NETWORKS as usize]);
        let convolved =
            |stride| image.f_conv2d(&weight, None::<Tensor>, pair(stride), padding, [1, 1], groups);
        // On the CPU libtorch can return garbage for a single column that a stride leaves of one channel.
        let y = match window.stride {
            [down, across] if across > 1 && node.shape.width == 1 => {
                convolved([down, 1])?.f_narrow(3, 0, 1)?
            }
            stride => convolved(stride)?,
        };
        y.f_permute([0, 2, 3, 1])?.f_unflatten(NETWORKS, [networks, channels])
    }
}

/// `x` times the mask of each network's key, which [`dropout::mix`] gives in 32 of these 64 bits.
fn dropped(x: &Tensor, shape: Shape, rate: f32, keys: impl Iterator<Item = u32>) -> Result<Tensor> {
    let keys =
        Tensor::f_from_slice(&keys.map(i64::from).collect::<Vec<_>>())?.f_view([-1, 1])?.f_to(x.device())?;
    let indices = Tensor::f_arange(x.size()[0] * shape.len() as i64, (Kind::Int64, x.device()))?;
    let indices = indices.f_view([-1, shape.height as i64, shape.width as i64, 1, shape.channels as i64])?;
    let low_bits = |value: Tensor| value.f_bitwise_and(i64::from(u32::MAX));
    let folded = |value: Tensor| value.f_bitwise_xor_tensor(&value.f_bitwise_right_shift_tensor_scalar(16)?);
    let round = |value: Tensor| low_bits(folded(value)?.f_mul_scalar(i64::from(dropout::MULTIPLIER))?);
    let kept = folded(round(round(low_bits(indices.f_add(&keys)?)?)?)?)?
        .f_ge(i64::from(dropout::threshold(rate)))?;
    x.f_mul(&kept)?.f_mul_scalar(f64::from((1.0 - rate).recip()))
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

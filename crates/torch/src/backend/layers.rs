//! A graph's layers in libtorch, for many networks at once.

use esper_base::Shape;
use esper_kernels::{Window, dropout};
use esper_network::{Layer, Step};
use tch::{Kind, TchError, Tensor};

use super::features::{Features, NETWORKS, converted};
use super::module::{Module, Training};

type Result<T> = std::result::Result<T, TchError>;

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

impl Module {
    pub fn step(
        &self,
        step: &Step,
        [x, other]: [&Features; 2],
        training: Option<Training>,
    ) -> Result<Features> {
        let (node, networks, tensors) =
            (&self.graph().nodes[step.node], self.networks(), &self.tensors[&step.node]);
        let (input, channels) = (self.graph().shape(node.inputs[0]), node.shape.channels as i64);
        let image = |tensor: Tensor| Ok(Features::Image { tensor, channels });
        let rectified = |tensor: Tensor| image(if step.relu { tensor.f_relu()? } else { tensor });
        let split = |tensor: Result<Tensor>| tensor.map(Features::Split);
        match node.layer {
            Layer::Conv { window, groups, .. } => {
                self.convolve(tensors, x, [input, node.shape], window, groups as i64)
            }
            Layer::BatchNorm { epsilon } => {
                // A frozen seed's running statistics move too, and are not read back.
                let momentum = training.map(|training| f64::from(training.momentum));
                let [scale, shift, mean, variance] = [0, 1, 2, 3].map(|index| Some(&tensors[index]));
                let y = x.for_each(networks)?.image()?.f_batch_norm(
                    scale,
                    shift,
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
                let x = converted(&x.for_each(networks)?.image()?, Kind::Float)?;
                let [scale, shift] = [0, 1].map(|index| Some(&tensors[index]));
                // Three axes keep clear of libtorch's channels-last kernels. Forward, those lose the variance of values
                // that are close. Backward, they crash if the input needs no gradient, as an isolated seed's may not.
                let flat = x.f_flatten(2, 3)?;
                let y = flat.f_group_norm(networks * groups as i64, scale, shift, epsilon.into(), true)?;
                rectified(y.f_view_as(&x)?)
            }
            Layer::LayerNorm { epsilon } => {
                let y = converted(&x.split()?, Kind::Float)?.f_layer_norm(
                    [channels],
                    None::<Tensor>,
                    None,
                    epsilon.into(),
                    true,
                )?;
                let by_network = |index: usize| tensors[index].f_view([networks, channels]);
                split(by_network(1)?.f_addcmul(&y, &by_network(0)?))
            }
            Layer::FadedNorm { groups, epsilon, .. } => {
                let x = converted(&x.for_each(networks)?.split()?, Kind::Float)?;
                let mean = |x: &Tensor, shares: &Tensor| {
                    let sum = |x: Tensor, axis: i64| x.f_sum_dim_intlist(axis, axis == -2, None);
                    let by_channel = match groups {
                        Some(_) => x.f_sum_dim_intlist([1_i64, 2].as_slice(), true, None)?,
                        None => x.shallow_clone(),
                    };
                    let by_group = sum(by_channel.f_unsqueeze(-1)?.f_mul(shares)?, -2)?;
                    sum(by_group.f_mul(&tensors[4])?, -1)
                };
                let centred = x.f_sub(&mean(&x, &tensors[2])?)?;
                let gain =
                    mean(&centred.f_square()?, &tensors[3])?.f_add_scalar(f64::from(epsilon))?.f_rsqrt()?;
                let by_network = |index: usize| tensors[index].f_view([networks, channels]);
                split(by_network(1)?.f_addcmul(&centred.f_mul(&gain)?, &by_network(0)?))
            }
            Layer::Concat => {
                let parts = [x.for_each(networks)?.split()?, other.for_each(networks)?.split()?];
                split(reordered(Tensor::f_cat(&parts, 4)?, tensors.first()))
            }
            Layer::Relu => x.map(Tensor::f_relu),
            Layer::LeakyRelu { slope } => {
                x.map(|x| x.f_where_self(&x.f_gt(0.0)?, &x.f_mul_scalar(f64::from(slope))?))
            }
            // The largest number stands for no bound, and does not fit bfloat16.
            Layer::Clip { low: f32::MIN, high: f32::MAX } => x.share(),
            Layer::Clip { low, high: f32::MAX } => x.map(|x| x.f_clamp_min(f64::from(low))),
            Layer::Clip { low: f32::MIN, high } => x.map(|x| x.f_clamp_max(f64::from(high))),
            Layer::Clip { low, high } => x.map(|x| x.f_clamp(f64::from(low), f64::from(high))),
            Layer::Gelu => x.map(|x| x.f_gelu("none")),
            Layer::Sigmoid => x.map(Tensor::f_sigmoid),
            Layer::Tanh => x.map(Tensor::f_tanh),
            Layer::MaxPool { window } if window.halves(input) => image(halved(&x.image()?)?),
            Layer::MaxPool { window } => {
                let x = padded(x.image()?, window, f64::NEG_INFINITY)?;
                image(x.f_max_pool2d(pair(window.kernel), pair(window.stride), [0, 0], [1, 1], false)?)
            }
            Layer::AvgPool { window, count_padding: true } => image(average_pool(x.image()?, window)?),
            Layer::AvgPool { window, count_padding: false } => {
                let x = x.image()?;
                let ones = Tensor::f_ones(
                    [1, 1, input.height as i64, input.width as i64],
                    (x.f_kind()?, x.device()),
                )?;
                image(average_pool(x, window)?.f_div(&average_pool(ones, window)?)?)
            }
            Layer::Pad { before, after } => {
                image(padded(x.image()?, Window { before, after, ..Window::same(1) }, 0.0)?)
            }
            Layer::Mean => image(x.image()?.f_mean_dim([2_i64, 3].as_slice(), true, None)?),
            Layer::Flatten => image(x.image()?.f_reshape([x.tensor().size()[0], -1, 1, 1])?),
            Layer::Add => x.zip(other, Tensor::f_add),
            Layer::Sub => x.zip(other, Tensor::f_sub),
            Layer::Mul => x.zip(other, Tensor::f_mul),
            Layer::Rescale { .. } if self.envelope.fades_block(step.node) => {
                image(x.for_each(networks)?.image()?.f_mul(&tensors[0])?)
            }
            Layer::Rescale { ref scale, ref offset } => match (&scale[..], &offset[..]) {
                ([1.0], &[offset]) => x.map(|x| x.f_add_scalar(f64::from(offset))),
                (&[scale], &[offset]) => {
                    x.map(|x| x.f_mul_scalar(f64::from(scale))?.f_add_scalar(f64::from(offset)))
                }
                _ => split(tensors[1].f_addcmul(&x.split()?, &tensors[0])),
            },
            Layer::TanhScale => split(x.split()?.f_mul(&tensors[0].f_tanh()?.f_view([-1, 1])?)),
            Layer::Dropout { rate } => match training {
                Some(Training { batch, .. }) => {
                    split(dropped(&x.split()?, rate, &tensors[0].f_get(batch as i64)?, &tensors[1]))
                }
                None => x.share(),
            },
            Layer::Embed { .. } => {
                // [tokens, networks, channels]
                let rows = |index: usize| tensors[index].f_view([networks, -1, channels])?.f_transpose(0, 1);
                let tokens = x.tensor().f_to_kind(Kind::Int64)?.f_reshape([-1])?;
                let shape = [-1, 1, node.shape.width as i64, networks, channels];
                split(rows(0)?.f_contiguous()?.f_index_select(0, &tokens)?.f_view(shape)?.f_add(&rows(1)?))
            }
            Layer::Attend { heads, window } => {
                split(attend(&reordered(x.split()?, tensors.first())?, heads as i64, window as i64))
            }
            Layer::Slot { .. } => x.share(),
        }
    }

    fn convolve(
        &self,
        tensors: &[Tensor],
        x: &Features,
        [input, output]: [Shape; 2],
        window: Window,
        groups: i64,
    ) -> Result<Features> {
        let (weight, bias, networks, channels) =
            (&tensors[0], tensors.get(1), self.networks(), output.channels as i64);
        // On the CPU libtorch can corrupt the heap when a 1x1 kernel strides over few channels.
        if window.kernel == [1, 1] && window.stride != [1, 1] {
            let [down, across] = pair(window.stride);
            let read =
                x.split()?.f_slice(1, None, None, down)?.f_slice(2, None, None, across)?.f_contiguous()?;
            let shapes = [output.with_channels(input.channels), output];
            return self.convolve(tensors, &Features::Split(read), shapes, Window::same(1), groups);
        }
        // For a row of tokens a batched product is far faster than a grouped convolution.
        if window == Window::same(1) && groups == 1 && input.height == 1 && input.width > 1 {
            let operands = [x.for_each(networks)?.split()?, weight.f_view([networks, channels, -1])?];
            let y = Tensor::f_einsum("bhwni,noi->bhwno", &operands, None::<i64>)?;
            return Ok(Features::Split(match bias {
                Some(bias) => y.f_add(&bias.f_view([networks, channels])?)?,
                None => y,
            }));
        }
        // cuDNN takes a 5x5 kernel by Winograd's method, which keeps three digits. A column of zeros prevents that.
        if window.kernel == [5, 5] && weight.device().is_cuda() {
            let wider =
                [weight.f_constant_pad_nd([0, 1])?].into_iter().chain(bias.map(Tensor::shallow_clone));
            let window = Window { kernel: [5, 6], after: [window.after[0], window.after[1] + 1], ..window };
            return self.convolve(&Vec::from_iter(wider), x, [input, output], window, groups);
        }
        // One copy of the data for all networks makes the first layer a plain convolution.
        let x = if groups == 1 { x.share()? } else { x.for_each(networks)? };
        let (image, padding) = match window.before == window.after {
            true => (x.image()?, pair(window.before)),
            false => (padded(x.image()?, window, 0.0)?, [0, 0]),
        };
        let convolved = |stride| {
            image.f_conv2d(weight, None::<Tensor>, pair(stride), padding, [1, 1], groups * x.networks())
        };
        // On the CPU libtorch can return garbage for a single column that a stride leaves of one channel.
        let tensor = match window.stride {
            [down, across] if across > 1 && output.width == 1 => convolved([down, 1])?.f_narrow(3, 0, 1)?,
            stride => convolved(stride)?,
        };
        // Added apart, it stays in float32 under autocast.
        let biased = bias.map(|bias| tensor.f_add(&bias.f_view([-1, 1, 1])?)).transpose()?;
        Ok(Features::Image { tensor: biased.unwrap_or(tensor), channels })
    }
}

/// `x` with its networks' channels in this `order`, if there is one.
fn reordered(x: Tensor, order: Option<&Tensor>) -> Result<Tensor> {
    let Some(order) = order else { return Ok(x) };
    x.f_flatten(NETWORKS, -1)?.f_index_select(NETWORKS, order)?.f_view_as(&x)
}

/// `x` times the mask of each channel's key, which [`dropout::mix`] gives in 32 of these 64 bits. Networks have
/// these `widths`.
fn dropped(x: &Tensor, rate: f32, keys: &Tensor, widths: &Tensor) -> Result<Tensor> {
    let (batch, height, width, ..) = x.size5()?;
    let pixels = Tensor::f_arange(batch * height * width, (Kind::Int64, x.device()))?;
    let indices = keys.f_addcmul(&pixels.f_view([batch, height, width, 1, 1])?, widths)?;
    let low_bits = |value: Tensor| value.f_bitwise_and(i64::from(u32::MAX));
    let folded = |value: Tensor| value.f_bitwise_xor_tensor(&value.f_bitwise_right_shift_tensor_scalar(16)?);
    let round = |value: Tensor| low_bits(folded(value)?.f_mul_scalar(i64::from(dropout::MULTIPLIER))?);
    let kept = folded(round(round(low_bits(indices)?)?)?)?.f_ge(i64::from(dropout::threshold(rate)))?;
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
    let rows = logits.f_flatten(0, 2)?;
    // Logits that are not finite make no guess.
    let guesses = rows.f_argmax(-1, false)?.f_add(&rows.f_mul_scalar(0.0)?.f_sum_dim_intlist(
        -1,
        false,
        Kind::Float,
    )?)?;
    guesses.f_eq_tensor(&labels.f_view([-1, 1])?)?.f_sum_dim_intlist(0, false, Kind::Float)
}

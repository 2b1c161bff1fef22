//! Each layer as ONNX's operators. [`crate::operators`] counts the values that they hold.

use esper_base::Shape;
use esper_kernels::Window;
use esper_kernels::faded_norm::Fade;

use super::folding::Folded;
use super::proto::{Attribute, BOOL, INT64};
use super::write::Writer;
use crate::exchange::Module;
use crate::{Layer, Node};

/// A hidden token scores this far below its row's least, which leaves it a weight of at most 2e-9. Minus
/// infinity, or any huge number, would take up the whole range of a tensor that is quantised to int8.
const HIDDEN_MARGIN: f32 = 20.0;

/// Each method adds to the graph and returns the name of its result.
impl Writer {
    fn window_attributes(&self, Window { kernel, stride, before, after }: Window) -> Vec<Attribute> {
        vec![
            Attribute::ints("kernel_shape", self.sides(&kernel)),
            Attribute::ints("strides", self.sides(&stride)),
            Attribute::ints("pads", &[self.sides(&before), self.sides(&after)].concat()),
        ]
    }

    pub fn conv(
        &mut self,
        module: &Module,
        node: &Node,
        x: &str,
        Folded { mut weight, bias, note, .. }: Folded,
    ) -> String {
        let Layer::Conv { window: given, channels, groups, .. } = node.layer else {
            unreachable!("it is a convolution")
        };
        let input = module.graph.shape(node.inputs[0]);
        // OpenCV 4.12 gets a depthwise convolution wrong unless it is trimmed.
        let window = given.trimmed(input, node.shape);
        for axis in (0..2).filter(|&axis| window.kernel[axis] < given.kernel[axis]) {
            let run = given.kernel[axis + 1..].iter().product();
            weight = weight
                .chunks(run)
                .skip(given.before[axis])
                .step_by(given.kernel[axis])
                .flatten()
                .copied()
                .collect();
        }
        let weight = self
            .constant(&[&[channels, input.channels / groups], self.sides(&window.kernel)].concat(), &weight);
        let bias = bias.map(|bias| self.constant(&[channels], &bias));
        let inputs: Vec<&str> = [x, &weight].into_iter().chain(bias.as_deref()).collect();
        let attributes =
            self.window_attributes(window).into_iter().chain([Attribute::count("group", groups)]);
        let output = self.op("Conv", &inputs, attributes.collect());
        self.notes.extend((!note.is_empty()).then(|| (output.clone(), note)));
        output
    }

    /// Over channels and, with `whole_example`, over pixels too.
    fn mean(&mut self, x: &str, whole_example: bool) -> String {
        // OpenCV 4.12 computes one ReduceMean over all three axes wrongly.
        let x = if whole_example { self.op("GlobalAveragePool", &[x], vec![]) } else { x.to_owned() };
        self.op("ReduceMean", &[&x], vec![Attribute::ints("axes", &[1])])
    }

    fn normalise(&mut self, x: &str, whole_example: bool, epsilon: f32) -> String {
        let mean = self.mean(x, whole_example);
        let centred = self.op("Sub", &[x, &mean], vec![]);
        let squares = self.op("Mul", &[&centred, &centred], vec![]);
        let variance = self.mean(&squares, whole_example);
        self.over_deviation(&centred, &variance, epsilon)
    }

    fn over_deviation(&mut self, centred: &str, variance: &str, epsilon: f32) -> String {
        let padded = self.with_channels("Add", variance, &[epsilon]);
        let deviation = self.op("Sqrt", &[&padded], vec![]);
        self.op("Div", &[centred, &deviation], vec![])
    }

    pub fn affine(&mut self, x: &str, scale: &[f32], shift: &[f32]) -> String {
        let y = self.with_channels("Mul", x, scale);
        self.with_channels("Add", &y, shift)
    }

    /// It leaves out a product or a sum that would change nothing, but never both.
    fn rescale(&mut self, x: &str, shape: Shape, scale: &[f32], offset: &[f32]) -> String {
        let shifts = offset.iter().any(|&offset| offset != 0.0);
        let scales = !shifts || scale.iter().any(|&scale| scale != 1.0);
        let steps = [("Mul", scale, scales), ("Add", offset, shifts)].into_iter().filter(|step| step.2);
        steps.fold(x.to_owned(), |x, (op, values, _)| {
            if values.len() <= shape.channels {
                return self.with_channels(op, &x, values);
            }
            let planes =
                (0..shape.channels).flat_map(|channel| values[channel..].iter().step_by(shape.channels));
            let constant = self.constant(&self.sizes(shape), &Vec::from_iter(planes.copied()));
            self.op(op, &[&x, &constant], vec![])
        })
    }

    fn attend(&mut self, x: &str, output: Shape, heads: usize, window: usize) -> String {
        let (tokens, size) = (output.width, output.channels / heads);
        let parts = self.reshape(x, &[3, heads, size, tokens]);
        // Each [batch, heads, size, tokens].
        let [query, key, value] = [0_i64, 1, 2].map(|part| {
            let index = self.initializer(INT64, &[], part.to_le_bytes().into());
            self.op("Gather", &[&parts, &index], vec![Attribute::count("axis", 1)])
        });
        let query = self.transpose(&query, &[0, 1, 3, 2]);
        let scores = self.op("MatMul", &[&query, &key], vec![]);
        let scores = self.with_channels("Div", &scores, &[(size as f32).sqrt()]);
        let seen = |at: usize| {
            u8::from((at / tokens).checked_sub(at % tokens).is_some_and(|distance| distance < window))
        };
        let mask = self.initializer(BOOL, &[tokens, tokens], (0..tokens * tokens).map(seen).collect());
        let least = self.op("ReduceMin", &[&scores], vec![Attribute::ints("axes", &[3])]);
        let hidden = self.with_channels("Sub", &least, &[HIDDEN_MARGIN]);
        let scores = self.op("Where", &[&mask, &scores, &hidden], vec![]);
        let weights = self.op("Softmax", &[&scores], vec![Attribute::count("axis", 3)]);
        let weights = self.transpose(&weights, &[0, 1, 3, 2]);
        let y = self.op("MatMul", &[&value, &weights], vec![]);
        self.reshape(&y, &[output.channels, 1, tokens])
    }

    fn normalise_groups(&mut self, x: &str, shape: Shape, groups: usize, epsilon: f32) -> String {
        let grouped = self.reshape(x, &[groups, shape.len() / groups]);
        let [ones, zeros] = [1.0, 0.0].map(|value| self.constant(&[groups], &vec![value; groups]));
        let y = self.op(
            "InstanceNormalization",
            &[&grouped, &ones, &zeros],
            vec![Attribute::number("epsilon", epsilon)],
        );
        self.reshape(&y, &self.sizes(shape))
    }

    fn normalise_faded(&mut self, x: &str, shape: Shape, fade: Fade, epsilon: f32) -> String {
        let (groups, shares) = (fade.groups.unwrap_or(1), fade.shares(shape.pixels()));
        let (width, pooled) = (shape.channels / groups, fade.groups.map_or(1, |_| shape.pixels()));
        let axes: &[usize] = if fade.groups.is_some() { &[2, 3] } else { &[2] };
        let reduced = |writer: &mut Self, op: &str, x: &str, weights: Vec<f32>| {
            let weights = writer.constant(&[groups, width, 1], &weights);
            let weighted = writer.op("Mul", &[x, &weights], vec![]);
            writer.op(op, &[&weighted], vec![Attribute::ints("axes", axes)])
        };
        let x = self.reshape(x, &[groups, width, shape.pixels()]);
        let centre = reduced(
            self,
            "ReduceMean",
            &x,
            shares.iter().map(|own| own[0] * (width * pooled) as f32).collect(),
        );
        let centred = self.op("Sub", &[&x, &centre], vec![]);
        let variance =
            reduced(self, "ReduceSumSquare", &centred, shares.iter().map(|own| own[1].sqrt()).collect());
        let y = self.over_deviation(&centred, &variance, epsilon);
        self.reshape(&y, &self.sizes(shape))
    }

    /// Any but a convolution.
    pub fn layer(&mut self, module: &Module, node: &Node, [x, other]: [&str; 2]) -> String {
        let channels = node.shape.channels;
        match node.layer {
            Layer::Conv { .. } => unreachable!("a convolution is folded first"),
            Layer::BatchNorm { epsilon } => {
                let [mean, variance] = module.statistics(node);
                let [scale, shift, mean, variance] =
                    [module.values(node, 0), module.values(node, 1), mean, variance]
                        .map(|values| self.constant(&[channels], values));
                self.op(
                    "BatchNormalization",
                    &[x, &scale, &shift, &mean, &variance],
                    vec![Attribute::number("epsilon", epsilon)],
                )
            }
            Layer::GroupNorm { groups, epsilon } => {
                let y = if groups == 1 {
                    self.normalise(x, true, epsilon)
                } else {
                    self.normalise_groups(x, node.shape, groups, epsilon)
                };
                self.affine(&y, module.values(node, 0), module.values(node, 1))
            }
            Layer::LayerNorm { epsilon } => {
                let y = self.normalise(x, false, epsilon);
                self.affine(&y, module.values(node, 0), module.values(node, 1))
            }
            Layer::FadedNorm { groups, epsilon, ref alphas } => {
                let y = self.normalise_faded(x, node.shape, Fade { groups, alphas }, epsilon);
                self.affine(&y, module.values(node, 0), module.values(node, 1))
            }
            Layer::Relu => self.op("Relu", &[x], vec![]),
            Layer::LeakyRelu { slope } => self.op("LeakyRelu", &[x], vec![Attribute::number("alpha", slope)]),
            Layer::Clip { low, high } => {
                let [low, high] = [low, high].map(|bound| self.constant(&[], &[bound]));
                self.op("Clip", &[x, &low, &high], vec![])
            }
            Layer::Gelu => {
                let y = self.with_channels("Div", x, &[std::f32::consts::SQRT_2]);
                let y = self.op("Erf", &[&y], vec![]);
                let y = self.affine(&y, &[0.5], &[0.5]);
                self.op("Mul", &[x, &y], vec![])
            }
            Layer::Sigmoid => self.op("Sigmoid", &[x], vec![]),
            Layer::Tanh => self.op("Tanh", &[x], vec![]),
            // The window's padding does what ceil mode would, on which runtimes disagree.
            Layer::MaxPool { window } => self.op("MaxPool", &[x], self.window_attributes(window)),
            Layer::AvgPool { window, count_padding } => {
                let counting = Attribute::count("count_include_pad", count_padding.into());
                self.op(
                    "AveragePool",
                    &[x],
                    self.window_attributes(window).into_iter().chain([counting]).collect(),
                )
            }
            Layer::Pad { before, after } => {
                let sizes = [&[0; 2], self.sides(&before), &[0; 2], self.sides(&after)].concat();
                let bytes = sizes.iter().flat_map(|&size| (size as i64).to_le_bytes()).collect();
                let pads = self.initializer(INT64, &[sizes.len()], bytes);
                self.op("Pad", &[x, &pads], vec![])
            }
            Layer::Mean => self.op("GlobalAveragePool", &[x], vec![]),
            Layer::Flatten => self.reshape(x, &self.sizes(node.shape)),
            Layer::Add => self.op("Add", &[x, other], vec![]),
            Layer::Sub => self.op("Sub", &[x, other], vec![]),
            Layer::Mul => self.op("Mul", &[x, other], vec![]),
            Layer::Rescale { ref scale, ref offset } => self.rescale(x, node.shape, scale, offset),
            Layer::TanhScale => self.with_channels("Mul", x, &[module.values(node, 0)[0].tanh()]),
            Layer::Dropout { .. } | Layer::Slot { .. } => x.to_owned(),
            Layer::Concat => self.op("Concat", &[x, other], vec![Attribute::count("axis", 1)]),
            Layer::Embed { .. } => {
                let [table, positions] = [0, 1].map(|index| {
                    self.constant(&module.graph.tensor(node, index).shape, module.values(node, index))
                });
                let y = self.op("Gather", &[&table, x], vec![]);
                let y = self.op("Add", &[&y, &positions], vec![]);
                let y = self.transpose(&y, &[0, 2, 1]);
                self.reshape(&y, &[channels, 1, node.shape.width])
            }
            Layer::Attend { heads, window } => self.attend(x, node.shape, heads, window),
        }
    }
}

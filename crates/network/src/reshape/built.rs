//! A layout as plain graphs, in which every number can be traced to its channels.

use std::ops::Range;
use std::sync::Arc;

use esper_base::{Error, Result, Shape};

use super::{Alphas, Layout, Origin, Template};
use crate::{DraftNode, Graph, INPUT, Init, Layer, Node, SeedKey, ValueId};

/// The least that a group can gain or lose, with the slots whose seeds have a claim on it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Unit {
    /// Its own for as long as it lasts.
    pub id: u32,
    pub grown_by: Option<u8>,
    pub cut_by: Option<u8>,
}

impl Unit {
    /// Stands for any channel that no edit touches.
    pub(super) const CONSTANT: Self = Self { id: 0, grown_by: None, cut_by: None };

    /// What its readers scale it by.
    pub fn alpha(self, alphas: &Alphas) -> f32 {
        let of = |slot: Option<u8>, otherwise: f32| slot.map_or(otherwise, |slot| alphas[usize::from(slot)]);
        of(self.grown_by, 1.0) * (1.0 - of(self.cut_by, 0.0))
    }

    /// A bit for each of those slots.
    pub fn claims(self) -> u64 {
        self.grown_by.into_iter().chain(self.cut_by).fold(0, |bits, slot| bits | 1 << slot)
    }
}

/// The unit of each of some channels.
pub(super) type Axis = Arc<[Unit]>;

/// A tensor, or half of a norm's statistics, as a matrix.
#[derive(Debug)]
pub(super) struct Matrix {
    /// Its index in the graph's tensors; `None` for statistics.
    pub tensor: Option<usize>,
    pub start: usize,
    pub rows: Axis,
    pub columns: Axis,
    /// The numbers in each cell.
    pub taps: usize,
    /// Whether its columns are channels that it reads.
    pub reads: bool,
    /// The inserted block that it is in.
    pub block: Unit,
}

impl Matrix {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.rows.len() * self.columns.len() * self.taps
    }

    pub fn cell(&self, row: usize, column: usize) -> Range<usize> {
        let start = self.start + (row * self.columns.len() + column) * self.taps;
        start..start + self.taps
    }

    /// Each cell, with the units of its row and its column.
    pub fn cells(&self) -> impl Iterator<Item = (Range<usize>, Unit, Unit)> {
        self.rows.iter().enumerate().flat_map(move |(row, &own)| {
            self.columns.iter().enumerate().map(move |(column, &read)| (self.cell(row, column), own, read))
        })
    }
}

/// The host with its inserted blocks, or a branch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Module {
    Host,
    Branch(SeedKey),
}

#[derive(Debug)]
pub struct Built {
    pub graph: Arc<Graph>,
    pub(super) matrices: Vec<Matrix>,
    /// By id, whether a unit is in it.
    present: Vec<bool>,
}

impl Built {
    pub(super) fn has(&self, unit: Unit) -> bool {
        self.present.get(unit.id as usize).is_some_and(|&is_present| is_present)
    }

    pub(super) fn tensors(&self) -> impl Iterator<Item = &Matrix> {
        self.matrices.iter().filter(|matrix| matrix.tensor.is_some())
    }

    /// By parameter, the `rate` of its block, its row and its column.
    pub fn rates(&self, rate: impl Fn([Unit; 3]) -> f32) -> Vec<f32> {
        let mut found = vec![0.0; self.graph.parameters()];
        for matrix in self.tensors() {
            matrix
                .cells()
                .for_each(|(cell, row, column)| found[cell].fill(rate([matrix.block, row, column])));
        }
        found
    }

    /// The norms of `gradient` in each of the template's tensors, without what seeds have grown; and by slot, its
    /// norms in each tensor where that slot's seed has a claim.
    pub fn norms(&self, gradient: &[f32], slots: usize) -> (Vec<f32>, Vec<Vec<f32>>) {
        let (mut of_host, mut by_slot) = (Vec::new(), vec![Vec::new(); slots]);
        for matrix in self.tensors() {
            let (mut own, mut claimed) = (0.0, vec![None; slots]);
            for (cell, row, column) in matrix.cells() {
                let squares: f32 = gradient[cell].iter().map(|value| value * value).sum();
                own += if row.grown_by.or(column.grown_by).is_none() { squares } else { 0.0 };
                let claims = row.claims() | column.claims() | matrix.block.claims();
                if let Some(slot) = claims.checked_ilog2() {
                    *claimed[slot as usize].get_or_insert(0.0) += squares;
                }
            }
            of_host.extend((matrix.block.id == 0).then_some(own.sqrt()));
            by_slot.iter_mut().zip(claimed).for_each(|(norms, squares)| norms.extend(squares.map(f32::sqrt)));
        }
        (of_host, by_slot)
    }

    /// By id, the sum of `a` times `b` over the weights that read each unit. Of the weights and their gradient, it is
    /// the gradient of a gate on the unit.
    pub fn outgoing_products(&self, a: &[f32], b: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; self.present.len()];
        for (cell, _, column) in self.tensors().filter(|matrix| matrix.reads).flat_map(Matrix::cells) {
            sums[column.id as usize] += a[cell.clone()].iter().zip(&b[cell]).map(|(a, b)| a * b).sum::<f32>();
        }
        sums
    }
}

impl Layout {
    /// The graph of [`Layout::running`] at these `alphas` or, with none, of [`Layout::stored`].
    pub fn graph(&self, module: Module, alphas: Option<&Alphas>) -> Result<Arc<Graph>> {
        match module {
            _ if self.is_edited => {
                Ok(self.build(module, &|unit| alphas.map_or(1.0, |alphas| unit.alpha(alphas)))?.graph)
            }
            Module::Host => Ok(self.catalog.host.clone()),
            Module::Branch(key) => Ok(self.catalog.branch(key).clone()),
        }
    }

    /// By parameter of `host`, this `scale` if the host came with it, and 1 if it is new.
    pub fn inherited_rates(&self, host: &Built, scale: f32) -> Vec<f32> {
        let last_own = self.catalog.start().units.iter().sum::<usize>() as u32;
        let mut rates =
            host.rates(|units| if units.iter().all(|unit| unit.id <= last_own) { scale } else { 1.0 });
        let head = host.graph.nodes.iter().rfind(|node| matches!(node.layer, Layer::Conv { .. }));
        if let Some(head) = head.filter(|_| self.catalog.has_new_head) {
            rates[head.parameters.start..].fill(1.0);
        }
        rates
    }

    /// Whether some unit is unseen at these `alphas`, so that the network which runs has fewer numbers than are stored.
    pub fn hides_any(&self, alphas: &Alphas) -> bool {
        self.is_edited && self.all_units().any(|unit| unit.alpha(alphas) == 0.0)
    }

    /// As its numbers are stored: with every unit.
    pub fn stored(&self, module: Module) -> Result<Built> {
        self.build(module, &|_| 1.0)
    }

    /// As it runs: without the units whose alpha is 0, and with any others scaled by theirs.
    pub fn running(&self, module: Module, alphas: &Alphas) -> Result<Built> {
        self.build(module, &|unit| unit.alpha(alphas))
    }

    /// That of each of the host's groups, with the units that it `has`.
    pub(super) fn group_axes(&self, has: impl Fn(&Unit) -> bool) -> Vec<Axis> {
        let of_group = |(units, group): (&Vec<Unit>, &super::Group)| {
            let seen = units.iter().filter(|unit| has(unit));
            seen.flat_map(|&unit| vec![unit; group.head]).collect::<Vec<_>>().repeat(group.parts).into()
        };
        self.units.iter().zip(&self.catalog.template.groups).map(of_group).collect()
    }

    fn build(&self, module: Module, alpha: &dyn Fn(Unit) -> f32) -> Result<Built> {
        let (catalog, mut present) = (&*self.catalog, vec![false; self.last_id as usize + 1]);
        for unit in self.all_units() {
            present[unit.id as usize] = alpha(unit) > 0.0;
        }
        present[0] = true;
        let host = self.group_axes(|unit| present[unit.id as usize]);
        let at_slot = |slot| axis(&catalog.template, catalog.slot_values[slot], &host);
        let (template, groups) = match module {
            Module::Host => (&catalog.template, host.clone()),
            Module::Branch(key) => {
                let template = catalog.residual(key);
                (template, residual_axes(template, at_slot(key.slot), 1.0))
            }
        };
        let input = template.graph.input.with_channels(groups[0].len());
        let mut builder = Builder { graph: Graph::empty(input), matrices: Vec::new(), alpha };
        let mut deepen = |builder: &mut Builder, slot: usize, at: Origin, mut x: ValueId| {
            let blocks =
                (1..).zip(&self.blocks).filter(|(_, block)| block.slot == slot && alpha(block.unit) > 0.0);
            for (turn, (number, block)) in blocks.enumerate() {
                let template =
                    catalog.residual(SeedKey::new(slot, crate::Blueprint::Deepen, crate::Blend::Add));
                let groups = residual_axes(template, at_slot(slot), block.scale);
                let scope = (&format!("inserted{number}.")[..], block.unit);
                let origin = &|node| at.in_block(turn, node);
                let y = builder.append(template, &groups, x, scope, origin, &mut |_, _, _, x| Ok(x))?;
                let y = builder.scaled(y, &[block.unit], at.after_block(turn))?;
                x = builder.push(DraftNode::new("", Layer::Add, &[y, x]), at.after_block(turn))?;
            }
            Ok(x)
        };
        let built = builder.append(template, &groups, INPUT, ("", Unit::CONSTANT), &Origin::of, &mut deepen);
        built.map_err(|cause| Error::Failure(format!("the reshaped network: {cause}")))?;
        Ok(Built { graph: builder.graph.with_steps().into(), matrices: builder.matrices, present })
    }
}

fn constant_axis(length: usize) -> Axis {
    vec![Unit::CONSTANT; length].into()
}

/// That of `value`, given that of each group.
pub(super) fn axis(template: &Template, value: ValueId, groups: &[Axis]) -> Axis {
    match &template.runs[value][..] {
        [run] if run.repeat == 1 => groups[run.group].clone(),
        runs => {
            let repeated = |run: &super::groups::Run| {
                let repeat = run.repeat;
                groups[run.group].iter().flat_map(move |&unit| std::iter::repeat_n(unit, repeat))
            };
            runs.iter().flat_map(repeated).collect()
        }
    }
}

fn residual_axes(template: &Template, input: Axis, scale: f32) -> Vec<Axis> {
    let widths = template.residual_widths(input.len(), scale);
    [input].into_iter().chain((1..template.groups.len()).map(|group| constant_axis(widths(group)))).collect()
}

struct Builder<'a> {
    graph: Graph,
    matrices: Vec<Matrix>,
    alpha: &'a dyn Fn(Unit) -> f32,
}

type Added = std::result::Result<ValueId, String>;

impl Builder<'_> {
    /// The alpha of each of `units`, unless all are 1.
    fn fading(&self, units: &[Unit]) -> Option<Vec<f32>> {
        let alphas = || units.iter().map(|&unit| (self.alpha)(unit));
        alphas().any(|alpha| alpha < 1.0).then(|| alphas().collect())
    }

    fn push(&mut self, node: DraftNode, origin: Origin) -> Added {
        self.graph.push(node).inspect(|value| self.graph.nodes[value - 1].origin = origin)
    }

    /// For the node of this `origin` to read.
    fn scaled(&mut self, x: ValueId, units: &[Unit], origin: Origin) -> Added {
        let Some(scale) = self.fading(units) else { return Ok(x) };
        let layer = Layer::Rescale { offset: vec![0.0; scale.len()], scale };
        self.push(DraftNode::new("", layer, &[x]), origin.fade())
    }

    /// Adds the nodes of `template` on `input`, with these axes for its `groups`. `before_slot` may add more.
    fn append(
        &mut self,
        template: &Template,
        groups: &[Axis],
        input: ValueId,
        (prefix, block): (&str, Unit),
        origin: &dyn Fn(usize) -> Origin,
        before_slot: &mut dyn FnMut(&mut Self, usize, Origin, ValueId) -> Added,
    ) -> Added {
        let mut values = vec![input];
        for (value, node) in (1..).zip(&template.graph.nodes) {
            let [read, written] = [node.inputs[0], value].map(|value| axis(template, value, groups));
            let reads = matches!(node.layer, Layer::Conv { .. }) && !template.graph.is_depthwise(node);
            let (mut new, origin) = (template.graph.redrafted(node, &values), origin(value - 1));
            new.layer = template.resized(node, read.len(), written.len());
            new.name.insert_str(0, if node.tensors.is_empty() { "" } else { prefix });
            if [read.len(), written.len()]
                != [template.graph.shape(node.inputs[0]).channels, node.shape.channels]
            {
                new.forget_numbers();
            }
            match (&node.layer, self.fading(&read)) {
                (&Layer::Slot { index }, _) => {
                    new.inputs[0] = before_slot(self, index, origin, new.inputs[0])?
                }
                (&Layer::GroupNorm { groups, epsilon }, Some(alphas)) => {
                    new.layer = Layer::FadedNorm { groups: Some(groups), epsilon, alphas };
                }
                (&Layer::LayerNorm { epsilon }, Some(alphas)) => {
                    new.layer = Layer::FadedNorm { groups: None, epsilon, alphas };
                }
                _ if reads => new.inputs[0] = self.scaled(new.inputs[0], &read, origin)?,
                _ => {}
            }
            values.push(self.push(new, origin)?);
            self.trace_numbers([read, written], reads, block);
        }
        Ok(values[values.len() - 1])
    }

    /// Adds the matrices of the last node.
    fn trace_numbers(&mut self, [read, written]: [Axis; 2], reads: bool, block: Unit) {
        let Node { layer, tensors, statistics, shape: Shape { channels, .. }, .. } =
            &self.graph.nodes[self.graph.nodes.len() - 1];
        let one = constant_axis(1);
        let plain = |tensor, start, taps| Matrix {
            tensor,
            start,
            rows: written.clone(),
            columns: one.clone(),
            taps,
            reads: false,
            block,
        };
        for index in tensors.clone() {
            let (shape, start) = (&self.graph.tensors[index].shape, self.graph.tensors[index].range.start);
            let plain = plain(Some(index), start, shape.iter().skip(2).product());
            self.matrices.push(match layer {
                Layer::Embed { .. } => {
                    Matrix { rows: constant_axis(shape[0]), columns: written.clone(), ..plain }
                }
                Layer::TanhScale => Matrix { rows: one.clone(), ..plain },
                // Each group of a grouped convolution has the same units.
                _ if reads && index == tensors.start => {
                    Matrix { columns: read[..shape[1]].into(), reads, ..plain }
                }
                _ => plain,
            });
        }
        self.matrices.extend(statistics.clone().step_by(*channels).map(|start| plain(None, start, 1)));
    }
}

impl DraftNode {
    /// Keeps only those of its starts that suit any width.
    pub(super) fn forget_numbers(&mut self) {
        let constants = self.starts.iter().take_while(|start| matches!(start, Init::Constant(_))).count();
        self.starts.truncate(constants);
        self.statistics = None;
    }
}

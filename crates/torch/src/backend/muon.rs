//! Muon's direction, for all of a cohort's matrices of one shape at once. Zeros around a matrix do not change it.

use std::collections::BTreeMap;

use esper_kernels::newton_schulz::{COEFFICIENTS, EPSILON, STEPS};
use esper_kernels::optimizer::Muon;
use esper_network::backend::{StepRule, TrainingJob};
use tch::Tensor;

use super::resident::upload;
use super::stack::Stack;
use crate::error::Result;

/// Where a stack's hidden matrices lie.
pub(super) struct Matrices {
    /// By shape, the indices of their numbers, [matrices, shorter side, longer side], and their gains.
    groups: Vec<[Tensor; 2]>,
    /// All of those indices, end to end.
    indices: Tensor,
    /// How far past the stack's numbers the indices of zeros can lie.
    zeros: i64,
    /// 1 for each of the stack's numbers that may decay, and 0 for the others.
    pub decaying: Tensor,
}

impl Matrices {
    /// `None` if the `rule` gives Muon none.
    pub fn of(stack: &Stack, jobs: &[TrainingJob], rule: &StepRule) -> Result<Option<Self>> {
        let (mut of_owners, mut by_shape, mut start) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new(), 0);
        let (mut decays, mut lengths) = (Vec::new(), Vec::new());
        for segment in &stack.values.segments {
            let (network, seed) = (&jobs[segment.owner.row].0, segment.owner.seed);
            let graph = seed.map_or(&network.graph, |seed| &network.seeds[seed].graph);
            let own =
                of_owners.entry(segment.owner).or_insert_with(|| rule.hidden_matrices(graph, seed.is_none()));
            let matrix = own.iter().find(|matrix| matrix.range == segment.range);
            decays.push(f32::from(matrix.is_some() || own.is_empty()));
            lengths.push(segment.padded_length() as i64);
            if let Some(matrix) = matrix {
                let [rows, columns] = matrix.shape;
                let sides = [rows.min(columns), rows.max(columns)];
                let steps = if rows > columns { [1, columns] } else { [columns, 1] };
                let kind =
                    if stack.is_padded() { sides.map(|side| side.ilog2() as usize / 2) } else { sides };
                by_shape.entry(kind).or_default().push([
                    start as usize,
                    sides[0],
                    sides[1],
                    steps[0],
                    steps[1],
                ]);
            }
            start += segment.padded_length() as i64;
        }
        if by_shape.is_empty() {
            return Ok(None);
        }
        let device = stack.values.tensor.device();
        let mut zeros = 0;
        let group = |matrices: Vec<[usize; 5]>| {
            let table = Vec::from_iter(matrices.iter().flatten().map(|&number| number as i64));
            let table = upload(&table, &[-1, 1, 1, 5], device)?.f_unbind(3)?;
            let range = |length| Tensor::f_arange(length, (tch::Kind::Int64, device));
            let [rows, columns] =
                [1, 2].map(|side| matrices.iter().fold(0, |most, own| most.max(own[side])) as i64);
            let (row, column) = (range(rows)?.f_view([-1, 1])?, range(columns)?);
            let mut indices = table[0].f_addcmul(&row, &table[3])?.f_addcmul(&column, &table[4])?;
            if stack.is_padded() {
                let past = range(indices.numel() as i64)?.f_view_as(&indices)?.f_add_scalar(start + zeros)?;
                let is_own = row.f_lt_tensor(&table[1])?.f_logical_and(&column.f_lt_tensor(&table[2])?)?;
                indices = indices.f_where_self(&is_own, &past)?;
                zeros += indices.numel() as i64;
            }
            let gains = Vec::from_iter(matrices.iter().map(|own| Muon::gain([own[1], own[2]])));
            Ok([indices, upload(&gains, &[-1, 1, 1], device)?])
        };
        let groups: Vec<_> = by_shape.into_values().map(group).collect::<Result<_>>()?;
        let indices =
            Tensor::f_flatten_dense_tensors(&Vec::from_iter(groups.iter().map(|[indices, _]| indices)))?;
        let lengths = upload(&lengths, &[-1], device)?;
        let decaying = upload(&decays, &[-1], device)?.f_repeat_interleave_self_tensor(&lengths, 0, start)?;
        Ok(Some(Self { groups, indices, zeros, decaying }))
    }

    /// `change`, which is what the rate multiplies, with the matrices' part of the `nesterov` momentum made orthogonal.
    pub fn orthogonalized(&self, nesterov: Tensor, change: Tensor) -> Result<Tensor> {
        let extended =
            |own: Tensor| if self.zeros > 0 { own.f_constant_pad_nd([0, self.zeros]) } else { Ok(own) };
        let (length, nesterov, mut change) = (change.numel() as i64, extended(nesterov)?, extended(change)?);
        let [a, b, c] = COEFFICIENTS.map(f64::from);
        let direction = |[indices, gains]: &[Tensor; 2]| {
            let x = nesterov.f_take(indices)?;
            let mut x =
                x.f_div(&x.f_norm_scalaropt_dim(2, [1, 2], true)?.f_clamp_min_(f64::from(EPSILON))?)?;
            for _ in 0..STEPS {
                let gram = x.f_bmm(&x.f_transpose(1, 2)?)?;
                x = x.f_baddbmm(&gram.f_baddbmm(&gram, &gram, b, c)?, &x, a, 1.0)?;
            }
            Ok(x.f_mul_(gains)?)
        };
        let directions: Vec<Tensor> = self.groups.iter().map(direction).collect::<Result<_>>()?;
        let _ = change.f_index_copy_(0, &self.indices, &Tensor::f_flatten_dense_tensors(&directions)?)?;
        Ok(change.f_narrow(0, 0, length)?)
    }
}

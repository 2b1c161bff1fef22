//! Muon's direction, for all of a cohort's matrices of one shape at once.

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
    /// By shape, the indices of their numbers: [matrices, shorter side, longer side].
    groups: Vec<Tensor>,
    /// All of those, end to end.
    indices: Tensor,
    /// 1 for each of the stack's numbers that may decay, and 0 for the others.
    pub decaying: Tensor,
}

impl Matrices {
    /// `None` if the `rule` gives Muon none.
    pub fn of(stack: &Stack, jobs: &[TrainingJob], rule: &StepRule) -> Result<Option<Self>> {
        let (mut of_owners, mut by_shape, mut start) = (BTreeMap::new(), BTreeMap::<_, Vec<i64>>::new(), 0);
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
                by_shape.entry(matrix.shape).or_default().push(start);
            }
            start += segment.padded_length() as i64;
        }
        if by_shape.is_empty() {
            return Ok(None);
        }
        let device = stack.values.tensor.device();
        let group = |(shape, starts): ([usize; 2], Vec<i64>)| {
            let [rows, columns] = shape.map(|side| side as i64);
            let within =
                Tensor::f_arange(rows * columns, (tch::Kind::Int64, device))?.f_view([rows, columns])?;
            let within = if rows > columns { within.f_transpose(0, 1)? } else { within };
            Ok(upload(&starts, &[-1, 1, 1], device)?.f_add(&within)?.f_contiguous()?)
        };
        let groups: Vec<Tensor> = by_shape.into_iter().map(group).collect::<Result<_>>()?;
        let lengths = upload(&lengths, &[-1], device)?;
        let decaying = upload(&decays, &[-1], device)?.f_repeat_interleave_self_tensor(&lengths, 0, start)?;
        Ok(Some(Self { indices: Tensor::f_flatten_dense_tensors(&groups)?, groups, decaying }))
    }

    /// Replaces the matrices' part of `change`, which is what the rate multiplies, by their part of the `nesterov`
    /// momentum made orthogonal.
    pub fn orthogonalize(&self, nesterov: &Tensor, change: &mut Tensor) -> Result<()> {
        let [a, b, c] = COEFFICIENTS.map(f64::from);
        let direction = |indices: &Tensor| {
            let (x, (_, rows, columns)) = (nesterov.f_take(indices)?, indices.size3()?);
            let mut x =
                x.f_div(&x.f_norm_scalaropt_dim(2, [1, 2], true)?.f_clamp_min_(f64::from(EPSILON))?)?;
            for _ in 0..STEPS {
                let gram = x.f_bmm(&x.f_transpose(1, 2)?)?;
                x = x.f_baddbmm(&gram.f_baddbmm(&gram, &gram, b, c)?, &x, a, 1.0)?;
            }
            Ok(x.f_mul_scalar_(f64::from(Muon::gain([rows as usize, columns as usize])))?)
        };
        let directions: Vec<Tensor> = self.groups.iter().map(direction).collect::<Result<_>>()?;
        let _ = change.f_index_copy_(0, &self.indices, &Tensor::f_flatten_dense_tensors(&directions)?)?;
        Ok(())
    }
}

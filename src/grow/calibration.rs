//! Making a network's probabilities hold: a temperature, and the undoing of `data.balance`.

use esper_data::{Dataset, Part, least_of_a_class};
use esper_network::exchange::Calibration;

/// Before any validation example is seen, the logarithm of the scale is 0 and the undoing is whole, give or take these.
const DOUBT: [f64; 2] = [0.7, 0.15];
const NEWTON_STEPS: usize = 30;

/// For each class, the logarithm of how much rarer it is than `balance` made it.
pub(crate) fn balancing_offsets(data: &Dataset, balance: Option<f64>) -> Vec<f32> {
    let counts = data.class_counts(&[Part::Train]);
    let trained = counts.iter().filter(|&&count| count > 0).count();
    let least = least_of_a_class(balance.unwrap_or(0.0), data.part(Part::Train).len(), trained);
    counts
        .iter()
        .map(|&count| if (1..least).contains(&count) { (count as f32 / least as f32).ln() } else { 0.0 })
        .collect()
}

/// The scale of `logits` and the share of `offsets` that make `labels` likeliest. A network that has learnt a rare class
/// by heart needs less than all of its offset.
pub(crate) fn calibrate(logits: &[f32], labels: &[u32], offsets: &[f32]) -> Calibration {
    let rows = || {
        logits.chunks(offsets.len()).zip(labels).filter(|(row, _)| row.iter().all(|logit| logit.is_finite()))
    };
    // As Platt has it: a few answers that are all right are no ground for certainty.
    let smoothing = 1.0 / (labels.len() + 2) as f64;
    let target = |values: &[f32], label: u32| {
        let own = f64::from(values[label as usize]);
        let others = (values.iter().copied().map(f64::from).sum::<f64>() - own) / (values.len() - 1) as f64;
        own + smoothing * (others - own)
    };
    let (mut scale, mut share) = (1.0_f64, 1.0);
    for _ in 0..NEWTON_STEPS {
        let [of_scale, of_share] = DOUBT.map(|doubt| doubt.powi(-2));
        let mut gradient = [of_scale * scale.ln() / scale, of_share * (share - 1.0)];
        let mut hessian = [of_scale / (scale * scale), 0.0, of_share];
        for (row, &label) in rows() {
            let terms =
                || row.iter().zip(offsets).map(|(&logit, &offset)| [f64::from(logit), f64::from(offset)]);
            let greatest =
                terms().map(|[logit, offset]| scale * logit + share * offset).fold(f64::MIN, f64::max);
            let mut sums = [0.0; 6];
            for [logit, offset] in terms() {
                let weight = (scale * logit + share * offset - greatest).exp();
                let moments = [1.0, logit, offset, logit * logit, logit * offset, offset * offset];
                sums.iter_mut().zip(moments).for_each(|(sum, moment)| *sum += weight * moment);
            }
            let [_, logit, offset, squares, products, offset_squares] = sums.map(|sum| sum / sums[0]);
            gradient[0] += logit - target(row, label);
            gradient[1] += offset - target(offsets, label);
            let covariances =
                [squares - logit * logit, products - logit * offset, offset_squares - offset * offset];
            hessian.iter_mut().zip(covariances).for_each(|(sum, own)| *sum += own);
        }
        let determinant = hessian[0] * hessian[2] - hessian[1] * hessian[1];
        let step = [
            hessian[2] * gradient[0] - hessian[1] * gradient[1],
            hessian[0] * gradient[1] - hessian[1] * gradient[0],
        ];
        let step = step.map(|step| step / determinant);
        // Far from the best, a whole step overshoots.
        let length = (step[0].abs() / (0.4 * scale)).max(step[1].abs() / 0.4);
        if !(1e-4..f64::INFINITY).contains(&length) {
            break;
        }
        (scale, share) = (scale - step[0] / length.max(1.0), share - step[1] / length.max(1.0));
    }
    Calibration {
        scale: scale as f32,
        offsets: offsets.iter().map(|&offset| share as f32 * offset).collect(),
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use esper_base::random::Key;
    use esper_base::random::Purpose;

    #[test]
    fn a_network_that_is_too_sure_and_was_balanced_gets_its_true_odds_back() {
        let mut stream = Key::of_run(1).stream(Purpose::Tests);
        let odds: Vec<f32> = (0..20_000).map(|_| stream.random_range(-6.0..2.0)).collect();
        let labels: Vec<u32> =
            odds.iter().map(|odds| stream.random_bool(1.0 / (1.0 + f64::from(-odds).exp())).into()).collect();
        let logits: Vec<f32> = odds.iter().flat_map(|odds| [0.0, 3.0 * (odds + 1.6)]).collect();
        let Calibration { scale, offsets } = calibrate(&logits, &labels, &[0.0, -2.0]);
        assert!((scale - 1.0 / 3.0).abs() < 0.015 && (offsets[1] + 1.6).abs() < 0.08, "{scale} {offsets:?}");
    }

    #[test]
    fn a_few_right_answers_are_no_ground_for_certainty() {
        let logits = [30.0, 0.0, 0.0, 30.0, f32::NAN, 0.0].repeat(10);
        let Calibration { scale, .. } = calibrate(&logits, &[0, 1, 1].repeat(10), &[0.0; 2]);
        assert!((3.0..7.0).contains(&(30.0 * scale)), "{scale}");
    }
}

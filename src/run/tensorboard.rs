//! Metrics as TensorBoard event records, under the scalar names that CleanRL's users know.

use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;

use super::Metrics;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Scalars>,
}

#[derive(Message)]
struct Scalars {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    value: Option<f32>,
}

/// A length and a payload, each followed by its masked CRC-32C.
fn record(event: Event) -> Vec<u8> {
    let wall_time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let payload = Event { wall_time, ..event }.encode_to_vec();
    let length = (payload.len() as u64).to_le_bytes();
    let check = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    [&length[..], &check(&length), &payload, &check(&payload)].concat()
}

pub(super) fn header() -> Vec<u8> {
    record(Event { file_version: Some("brain.Event:2".to_owned()), ..Event::default() })
}

/// The step is the run's env-steps.
pub(super) fn scalars(metrics: &Metrics) -> Vec<u8> {
    let mut values = Vec::new();
    let mut add = |tag: &str, value: f32| values.push(Scalar { tag: tag.to_owned(), value: Some(value) });
    add("charts/SPS", metrics.time.env_steps_per_s as f32);
    add("charts/episodic_return", metrics.figures.episode_reward);
    add("charts/val_score", metrics.figures.val_score);
    add("charts/val_accuracy", metrics.figures.val_accuracy);
    add("charts/val_loss", metrics.figures.val_loss);
    add("charts/added_parameters", metrics.figures.added_parameters);
    add("charts/rollbacks", metrics.figures.rollbacks as f32);
    metrics.static_val_score.into_iter().for_each(|score| add("charts/static_val_score", score));
    metrics.val_score_over_static.into_iter().for_each(|lead| add("charts/val_score_over_static", lead));
    if let Some(update) = &metrics.update {
        add("losses/policy_loss", update.policy_loss);
        add("losses/value_loss", update.value_loss);
        add("losses/entropy", update.entropy.values().sum::<f32>() / update.entropy.len().max(1) as f32);
        add("losses/approx_kl", update.approx_kl);
        add("losses/clipfrac", update.clip_fraction);
        add("losses/explained_variance", update.explained_variance);
        add("losses/grad_norm", update.grad_norm);
        update.entropy.iter().for_each(|(head, &entropy)| add(&format!("entropy/{head}"), entropy));
    }
    record(Event { step: metrics.env_steps as i64, summary: Some(Scalars { values }), ..Event::default() })
}

//! A released policy must give the probabilities and values that it gave, on the observations that it saw.

use esper_base::testing::assert_close;
use serde_json::Value;

use super::*;
use crate::lifecycle::HEADS;
use crate::ppo::{Actor, Inputs, Step};

#[test]
fn a_released_policy_gives_its_logits_on_stored_observations() {
    let (pins, packed) =
        (tempfile::tempdir().unwrap(), std::fs::File::open("tests/fixtures/pins-1.tar.gz").unwrap());
    tar::Archive::new(flate2::read::GzDecoder::new(packed)).unpack(&pins).unwrap();
    let (policy, played) = (
        load_policy(&pins.path().join("before/half"), &crate::scene::Scene::first_defaults()).unwrap(),
        pins.path().join("after/half"),
    );
    let Recording { scene, episodes, .. } =
        Recording::read(&played.join("recordings/round-000003.safetensors")).unwrap();
    let events = std::fs::read_to_string(played.join("events.jsonl")).unwrap();
    let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut released = events.filter(|event| event["kind"] == "policy" && event["round"] == 3);

    let round = Round { key: Key { round: 3, ..Key::of_run(scene.seed) }, envs: episodes.len() };
    let (mut actor, mut heads_seen) = (Actor::new(round.streams(), false), std::collections::BTreeSet::new());
    let envs = Vec::from_iter(0..episodes.len());
    for time in 0..scene.epochs - 1 {
        let steps: Vec<&Step> = episodes.iter().map(|episode| &episode.steps[time]).collect();
        let observed: Vec<_> = steps.iter().map(|step| step.observed()).collect();
        let mask = |env: usize, head: usize, _: &[u8]| Some(steps[env].masks[head]).filter(|&mask| mask != 0);
        for draw in actor.act(&policy, &Inputs { episodes: &envs, observed: &observed, mask: &mask }).unwrap()
        {
            let event = released.next().unwrap();
            let number = |value: &Value| value.as_f64().unwrap() as f32;
            for (head, now) in HEADS.iter().zip(&draw.probabilities).filter(|(_, now)| !now.is_empty()) {
                let then: Vec<f32> =
                    event["probabilities"][head.name()].as_array().unwrap().iter().map(number).collect();
                assert_close(now, &then, 1e-4, (&event, "a released policy may not change its mind"));
                heads_seen.insert(head.name());
            }
            let values = [draw.estimate.value, draw.estimate.expected_value, 1.0];
            assert_close(
                &values,
                &[number(&event["value"]), number(&event["expected_value"]), 1.0],
                1e-4,
                &event,
            );
        }
    }
    assert_eq!((released.count(), heads_seen.len()), (0, HEADS.len()));
}

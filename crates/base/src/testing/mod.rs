//! What the tests of several crates share.

pub mod outside;

use proptest::prelude::*;

#[track_caller]
pub fn refusal<T>(result: crate::Result<T>) -> String {
    match result {
        Err(crate::Error::Input(message)) => message,
        other => panic!("expected a refusal, got {:?}", other.map(drop)),
    }
}

/// The first value that is off by more than `tolerance`, as a share of the largest expected magnitude.
pub fn first_mismatch(actual: &[f32], expected: &[f32], tolerance: f32) -> Option<usize> {
    let limit = tolerance * expected.iter().fold(1e-3_f32, |largest, value| largest.max(value.abs()));
    actual
        .iter()
        .zip(expected)
        .position(|(actual, expected)| !(0.0..=limit).contains(&(actual - expected).abs()))
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, what: impl std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len(), "{what:?}");
    if let Some(index) = first_mismatch(actual, expected, tolerance) {
        panic!("{what:?}: value {index} is {}, not {}", actual[index], expected[index]);
    }
}

/// Arbitrary bytes, and a real file with some of its bytes changed and its end cut off.
pub fn mangled(original: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let length = original.len();
    let edits = prop::collection::vec((prop_oneof![0..length.min(400), 0..length], any::<u8>()), 0..4);
    let edited = (edits, prop_oneof![Just(length), 0..length]).prop_map(move |(edits, kept)| {
        let mut bytes = original.clone();
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        bytes[..kept].to_vec()
    });
    prop_oneof![1 => prop::collection::vec(any::<u8>(), 0..200), 4 => edited]
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

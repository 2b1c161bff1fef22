//! The tools that the manual's figures come from.

use super::*;

#[test]
fn a_childs_peak_memory_leaves_out_its_parents() {
    let Some(mut check) = outside::python("check_peak_memory.py", "resource") else { return };
    let peaks: Vec<f64> = succeed(&mut check).lines().map(|line| line.parse().unwrap()).collect();
    assert!(peaks[0] < 50.0 && (100.0..150.0).contains(&peaks[1]), "{peaks:?}");
}

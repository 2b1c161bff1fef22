//! Many networks' programs, merged into launches and laid out in a job's memory.
//!
//! The memory holds the batch, the clock, the ops, the items, and then all networks' states, their results, and
//! their buffers. An item is an op and a network.

use std::ops::Range;

use esper_base::Shape;

use crate::batches::Batches;
use crate::device::{Job, Launch};
use crate::op::{Op, WARP, pad_to_row, word};
use crate::program::{Program, Round};

/// The most rows that a grid can have.
const MOST_ITEMS: usize = 65_535;
/// So many warps cost little to start, even if they find nothing to do.
const SPARE_WARPS: usize = 16_384;

/// The first row of each of a network's parts, among all networks' parts of that kind.
#[derive(Debug, Clone, Copy, Default)]
struct Rows {
    state: usize,
    results: usize,
    buffers: usize,
}

pub(crate) struct Table {
    /// The upload, as far as the states, which the caller adds in order.
    pub upload: Vec<f32>,
    launches: Vec<Launch>,
    /// The word at which the upload goes, and the row at which the states start.
    start: usize,
    first_state: usize,
    /// For each network, and then for their end.
    rows: Vec<Rows>,
    batches: usize,
}

/// A launch's kernel, and the programs that take their next round in it.
type Turn = (&'static str, Vec<(usize, Range<usize>)>);

/// Programs wait for each other at each stage, so the host's layers are launched once for all. Among seeds, the
/// next kernel is the one that most of the work left there waits for. So the number of launches follows the kinds
/// of seed in a slot, and not the number of networks.
fn merged(programs: &[&Program]) -> Vec<Turn> {
    let mut left: Vec<_> = programs.iter().map(|program| &program.rounds[..]).collect();
    let mut turns = Vec::new();
    while let Some(stage) = left.iter().filter_map(|rounds| Some(rounds.first()?.stage)).min() {
        let mut votes: Vec<(&str, usize)> = Vec::new();
        for round in left.iter().filter_map(|rounds| rounds.first()).filter(|round| round.stage == stage) {
            let weight = (1 + round.followers).pow(2);
            match votes.iter_mut().find(|(kernel, _)| *kernel == round.kernel) {
                Some((_, sum)) => *sum += weight,
                None => votes.push((round.kernel, weight)),
            }
        }
        let (kernel, _) = votes.into_iter().max_by_key(|&(_, sum)| sum).unwrap_or_default();
        let take = |(index, rounds): (usize, &mut &[Round])| {
            rounds.first().filter(|round| (round.stage, round.kernel) == (stage, kernel))?;
            Some((index, rounds.split_off_first()?.ops.clone()))
        };
        turns.push((kernel, left.iter_mut().enumerate().filter_map(take).collect()));
    }
    turns
}

impl Table {
    /// `members` has the index of each network's program.
    pub fn new(batches: &Batches, programs: &[&Program], members: &[usize]) -> Self {
        let (start, mut upload) = (batches.rows() * WARP, batches.clock().to_vec());
        let mut add = |write: &dyn Fn(&mut Vec<f32>)| {
            pad_to_row(&mut upload);
            let row = (start + upload.len()) / WARP;
            write(&mut upload);
            row
        };
        let [gather, next_batch] = [batches.gather(), Op::over(1, Shape::default()).call("next_batch", &[])]
            .map(|op| (op.kernel, vec![(add(&|words| op.write(&[], words)), op.warps, 0)]));
        let first_ops: Vec<usize> =
            programs.iter().map(|program| add(&|words| words.extend_from_slice(&program.words))).collect();

        let (mut networks_of, mut rows) = (vec![Vec::new(); programs.len()], vec![Rows::default()]);
        for (network, &index) in members.iter().enumerate() {
            networks_of[index].push(network);
            let (Rows { state, results, buffers }, program) = (rows[network], programs[index]);
            rows.push(Rows {
                state: state + program.state_rows,
                results: results + program.result_rows,
                buffers: buffers + program.buffer_rows,
            });
        }
        // Each item's op, its warps and its network.
        let turns = merged(programs).into_iter().map(|(kernel, rounds)| {
            let mut items = Vec::new();
            for (index, ops) in rounds {
                for &(row, warps) in &programs[index].ops[ops] {
                    items.extend(
                        networks_of[index].iter().map(|&network| (first_ops[index] + row, warps, network)),
                    );
                }
            }
            (kernel, items)
        });
        let turns: Vec<_> = [gather].into_iter().chain(turns).chain([next_batch]).collect();

        let item_words = 4 * turns.iter().map(|(_, items)| items.len()).sum::<usize>();
        let (first_state, all) = ((start + upload.len() + item_words).div_ceil(WARP), rows[members.len()]);
        let (first_result, first_buffer) = (first_state + all.state, first_state + all.state + all.results);
        upload.reserve(item_words + (1 + all.state) * WARP);
        let mut launches = Vec::new();
        for (kernel, items) in &turns {
            for items in items.chunks(MOST_ITEMS) {
                let warps = items.iter().map(|&(_, warps, _)| warps);
                // A warp takes several pieces of an item that is far larger than the others.
                let even = (4 * warps.clone().sum::<usize>()).max(SPARE_WARPS).div_ceil(items.len());
                let warps = warps.max().unwrap_or(1).min(even);
                launches.push(Launch { kernel, first_item: start + upload.len(), items: items.len(), warps });
                upload.extend(items.iter().flat_map(|&(op, _, network)| {
                    let Rows { state, results, buffers } = rows[network];
                    [op, first_state + state, first_result + results, first_buffer + buffers].map(word)
                }));
            }
        }
        pad_to_row(&mut upload);
        Self { upload, launches, start, first_state, rows, batches: batches.count() }
    }

    /// It downloads the results, after the states if those change.
    pub fn job(&self, states_change: bool) -> Job<'_> {
        let all = self.rows[self.rows.len() - 1];
        let first_result = self.first_state + all.state;
        let first_wanted = if states_change { self.first_state } else { first_result };
        Job {
            words: (first_result + all.results + all.buffers) * WARP,
            start: self.start,
            upload: &self.upload,
            cleared: all.results * WARP,
            launches: &self.launches,
            batches: self.batches,
            download: first_wanted * WARP..(first_result + all.results) * WARP,
        }
    }

    /// Each network's state, if that was downloaded, and its results. Either may run on into the next one's.
    pub fn parts<'d>(&self, download: &'d [f32]) -> impl Iterator<Item = (&'d [f32], &'d [f32])> {
        let (states, results) =
            download.split_at(download.len() - self.rows[self.rows.len() - 1].results * WARP);
        self.rows.iter().map(move |rows| {
            (states.get(rows.state * WARP..).unwrap_or_default(), &results[rows.results * WARP..])
        })
    }
}

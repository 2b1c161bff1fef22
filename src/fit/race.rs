//! Finding the best candidate in the time: a screening of many, and rounds that keep the best third.
//!
//! A trial ends with its recipe's passes or its slice of time, whichever comes first. So on much data a
//! round trains the same candidates for longer, and on little data it validates them on more folds. If the
//! winner then has no use for the time that is left, new candidates challenge it.

use esper_base::Result;
use esper_base::threads::one_on_each_thread;
use esper_data::Part;
use esper_network::Graph;
use esper_network::backend::cost;
use serde::{Deserialize, Serialize};

use super::candidate::Candidate;
use super::compute_budget::{FINAL_SHARE, MAX_PASSES, speed_up};
use super::entrant::Entrant;
use super::sampling::CandidateSampler;
use super::time_budget::TimeBudget;
use super::trial::{Trial, TrialRunner, TrialSettings};

/// The share of a tournament that its screening takes, and the slices in that.
const SCREENING: (f64, f64) = (0.55, 5.0);
/// One in this many goes on from the screening, and from a round.
const KEPT: (usize, usize) = (5, 3);
/// A candidate is judged on enough folds for this many independent examples, and at most on this many at first.
const FIRST_FOLDS: (usize, usize) = (150, 5);
/// This share of the time left is kept from a tournament, for a winner that needs more than the leader.
const LEAST_RESERVE: f64 = 0.25;
/// No tournament is held in less than this share of the whole time.
const LEAST_TOURNAMENT: f64 = 0.03;
/// A trained start is raced only if the time holds this many of its whole runs. A short one tells too little.
const LEAST_RUNS: f64 = 6.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Phase {
    /// For the entrants from number `first` on.
    #[serde(rename = "Heat")]
    Screening { first: usize, end: f64, slice: f64 },
    /// Each of the `field` has run this many `repeats`.
    Round { field: Vec<usize>, end: f64, slice: f64, repeats: usize },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Tournament {
    end: f64,
    /// No trial may take longer than the winner could.
    longest_slice: f64,
    phase: Phase,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Race {
    pub entrants: Vec<Entrant>,
    /// The winner of the last tournament; before the first, the first entrant.
    pub leader: usize,
    /// The repeats that it won on, and that a challenger must run too.
    proof: usize,
    drawn: usize,
    /// The cost that a thread trains through in a second.
    pub rate: f64,
    tournament: Option<Tournament>,
}

/// What a race is run with.
pub(super) struct RaceSetup<'a> {
    pub runner: &'a TrialRunner<'a>,
    pub sampler: CandidateSampler,
    pub clock: &'a TimeBudget,
    /// The seconds that were left once the data had been read.
    pub span: f64,
    pub threads: usize,
}

impl RaceSetup<'_> {
    fn first_repeats(&self) -> usize {
        let wanted = FIRST_FOLDS.0.div_ceil(self.runner.data.validation_groups.max(1));
        wanted.min(FIRST_FOLDS.1).min(self.runner.folds())
    }

    fn is_last(&self, field: usize) -> bool {
        field <= self.threads.max(2)
    }
}

impl Race {
    /// Its first entrant shows how fast the machine is.
    pub fn new(candidate: Candidate, trial: Trial, graph: &Graph, runner: &TrialRunner) -> Self {
        let rate = cost(graph) * trial.passes * runner.examples(Part::Train) as f64 / trial.training_seconds;
        let entrants = vec![Entrant::new(candidate, vec![trial])];
        Self { entrants, leader: 0, proof: 0, drawn: 0, rate, tournament: None }
    }

    pub fn is_between_tournaments(&self) -> bool {
        self.tournament.is_none()
    }

    /// Runs a wave of trials, or begins or ends a phase. Returns false once the rest of the time is the leader's.
    pub fn advance(&mut self, setup: &RaceSetup) -> Result<bool> {
        match self.tournament.clone() {
            None => return Ok(self.begin_tournament(setup)),
            Some(Tournament { phase: Phase::Screening { first, end, slice }, .. }) => {
                self.screen(setup, first, end, slice)?
            }
            Some(Tournament { phase: Phase::Round { field, end, slice, repeats }, .. }) => {
                self.round(setup, field, (end, slice), repeats)?;
            }
        }
        Ok(true)
    }

    fn begin_tournament(&mut self, setup: &RaceSetup) -> bool {
        let (clock, leader) = (setup.clock, &self.entrants[self.leader]);
        let trial = &leader.trials[0];
        let wanted = if setup.sampler.has_many_series() {
            setup.span
        } else if leader.is_hungry() || self.proof == 0 {
            trial.training_seconds * MAX_PASSES / trial.passes / speed_up(setup.threads)
        } else {
            trial.seconds
        };
        let whole_run = trial.training_seconds * leader.candidate.recipe.passes / trial.passes;
        if leader.candidate.design.is_trained() && clock.left() < LEAST_RUNS * whole_run {
            return false;
        }
        // A race that sees only the start of training tells little, so it is kept short.
        let share = if setup.sampler.has_plentiful_images(self.rate) {
            FINAL_SHARE.midpoint(1.0)
        } else {
            FINAL_SHARE
        };
        let reserve = wanted.min(share * setup.span).max(LEAST_RESERVE * clock.left());
        let span = clock.left() - reserve - self.entrants[self.leader].reserve();
        if span < LEAST_TOURNAMENT * clock.total {
            return false;
        }
        let slice = (SCREENING.0 * span / SCREENING.1 / setup.first_repeats() as f64).min(reserve);
        let phase =
            Phase::Screening { first: self.entrants.len(), end: clock.now() + SCREENING.0 * span, slice };
        self.tournament = Some(Tournament { end: clock.now() + span, longest_slice: reserve, phase });
        true
    }

    fn screen(&mut self, setup: &RaceSetup, first: usize, end: f64, slice: f64) -> Result<()> {
        let (repeats, is_empty) = (setup.first_repeats(), self.entrants.len() == first);
        let leader = (self.proof > 0).then(|| &self.entrants[self.leader].candidate);
        let is_over = |slices: usize| setup.clock.now() + 0.5 * slice * slices as f64 > end;
        let wave = 4 * setup.threads;
        let entrants = one_on_each_thread(wave, |index| {
            if is_over(repeats) && !(is_empty && index == 0) {
                return Ok(None);
            }
            let (number, settings) = (self.drawn + index, |repeat| TrialSettings {
                repeat,
                slice,
                rate: self.rate,
                tests_flips: false,
            });
            let candidate = setup.sampler.draw(number, self.rate, leader);
            let trials = (0..repeats)
                .map(|repeat| setup.runner.run(&candidate, settings(repeat)))
                .collect::<Result<Vec<_>>>()?;
            Ok(Some(Entrant::new(candidate, trials)))
        })?;
        self.drawn += wave;
        self.entrants.extend(entrants.into_iter().flatten());
        if is_over(repeats) {
            let mut field = self.ranked((first..self.entrants.len()).collect(), repeats);
            field.truncate((field.len() / KEPT.0).max(2));
            if self.proof > 0 {
                // The leader takes a place, so that the threads are no fuller than without it.
                field.truncate(field.len().max(2) - 1);
                field.push(self.leader);
            }
            self.begin_round(setup, field);
        }
        Ok(())
    }

    fn begin_round(&mut self, setup: &RaceSetup, field: Vec<usize>) {
        field.iter().for_each(|&index| self.entrants[index].has_passed_heat = true);
        let Some(tournament) = &mut self.tournament else { return };
        let sizes = std::iter::successors(Some(field.len()), |&size| {
            (!setup.is_last(size)).then(|| (size / KEPT.1).max(2))
        });
        let span = (tournament.end - setup.clock.now()).max(0.0) / sizes.count() as f64;
        let turns = (field.len() * setup.first_repeats()).div_ceil(setup.threads);
        let slice = (span / turns as f64).min(tournament.longest_slice);
        tournament.phase = Phase::Round { field, end: setup.clock.now() + span, slice, repeats: 0 };
    }

    fn round(
        &mut self,
        setup: &RaceSetup,
        field: Vec<usize>,
        (end, slice): (f64, f64),
        done: usize,
    ) -> Result<()> {
        let more = if done == 0 { setup.first_repeats() } else { setup.threads.div_ceil(field.len()) };
        let seconds = field.iter().map(|&index| self.entrants[index].mean(done, |trial| trial.seconds));
        if done > 0 && setup.clock.now() + seconds.sum::<f64>() * more as f64 / setup.threads as f64 > end {
            self.end_round(setup, field, done);
            return Ok(());
        }
        let tests_flips = |repeat| setup.runner.may_flip() && repeat < setup.runner.folds();
        let is_due = |&(index, repeat): &(usize, usize)| {
            self.entrants[index].trials.get(repeat).is_none_or(|trial| {
                let is_short = trial.is_cut && slice > 1.5 * trial.slice;
                is_short || (tests_flips(repeat) && trial.mirror.is_none() && slice >= trial.seconds)
            })
        };
        let wave = (done..done + more).flat_map(|repeat| field.iter().map(move |&index| (index, repeat)));
        let due: Vec<(usize, usize)> = wave.filter(is_due).collect();
        let trials = one_on_each_thread(due.len(), |job| {
            let (index, repeat) = due[job];
            let settings = TrialSettings { repeat, slice, rate: self.rate, tests_flips: tests_flips(repeat) };
            setup.runner.run(&self.entrants[index].candidate, settings)
        })?;
        for ((index, repeat), trial) in due.into_iter().zip(trials) {
            let own = &mut self.entrants[index].trials;
            if repeat < own.len() { own[repeat] = trial } else { own.push(trial) }
        }
        if let Some(tournament) = &mut self.tournament {
            tournament.phase = Phase::Round { field, end, slice, repeats: done + more };
        }
        Ok(())
    }

    fn end_round(&mut self, setup: &RaceSetup, field: Vec<usize>, repeats: usize) {
        let mut field = self.ranked(field, repeats);
        if !setup.is_last(field.len()) {
            let kept = (field.len() / KEPT.1).max(2);
            // The leader goes on to the last round, where alone it can be beaten.
            if self.proof > 0 && !field[..kept].contains(&self.leader) {
                field[kept - 1] = self.leader;
            }
            field.truncate(kept);
            return self.begin_round(setup, field);
        }
        if repeats >= self.proof.min(setup.runner.folds()) {
            (self.leader, self.proof) = (field[0], repeats);
        }
        self.tournament = None;
    }

    /// The best first.
    fn ranked(&self, mut field: Vec<usize>, repeats: usize) -> Vec<usize> {
        let loss = |&index: &usize| self.entrants[index].mean(repeats, |trial| trial.metrics.loss);
        field.sort_by(|a, b| loss(a).total_cmp(&loss(b)));
        field
    }
}

//! Live figures for each function, summed from the routers' counts, with a few minutes of history.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use fissile_exposition::FINE;
use fissile_link::{CallStats, STATS_INTERVAL};
use fissile_model::ObjectName;
use fissile_model::report::{Figures, Point, Reading};

/// Rates are of this long a time, which ends one interval ago so that every router has told of it.
const WINDOW: Duration = Duration::from_secs(5);
pub(crate) const STEP: Duration = Duration::from_secs(2);
const PAST_SECONDS: i64 = 300;
/// The functions that have a past at one time. The others have only their present.
const MOST_PASTS: usize = 1000;

/// A function's instances and backlog.
pub(crate) type Load = (u32, u32);

struct Received {
    at: Instant,
    errors: u32,
    latencies: Vec<(u8, u32)>,
}

#[derive(Default)]
struct Track {
    recent: VecDeque<Received>,
    calls: u64,
    errors: u64,
    past: VecDeque<Point>,
}

impl Track {
    fn add(&mut self, errors: u32, latencies: Vec<(u8, u32)>, at: Instant) {
        self.calls += latencies.iter().map(|(_, count)| u64::from(*count)).sum::<u64>();
        self.errors += u64::from(errors);
        self.recent.push_back(Received { at, errors, latencies });
    }

    /// Each second counts as far as it lies in the window, so a steady load reads steady.
    fn read(&self, (instances, backlog): Load, now: Instant) -> Reading {
        let (mut calls, mut errors, mut counts) = (0.0, 0.0, [0; 37]);
        for heard in self.recent.iter().filter(|heard| now < heard.at + WINDOW + STATS_INTERVAL) {
            let age = now.saturating_duration_since(heard.at);
            let share = age
                .min(WINDOW + STATS_INTERVAL - age)
                .min(STATS_INTERVAL)
                .div_duration_f32(STATS_INTERVAL);
            errors += share * heard.errors as f32;
            for &(bucket, count) in &heard.latencies {
                calls += share * count as f32;
                counts[usize::from(bucket).min(36)] += u64::from(count);
            }
        }
        let [p50, p99] = [0.5, 0.99].map(|share| FINE.quantile(share, &counts).map(|it| it as f32));
        let [rate, error_rate] = [calls, errors].map(|count: f32| count / WINDOW.as_secs_f32());
        Reading { rate, error_rate, p50, p99, instances, backlog }
    }

    /// Returns whether it still holds anything that time will change.
    fn step(&mut self, load: Load, may_remember: bool, now: Instant, time: i64) -> bool {
        if may_remember && (!self.recent.is_empty() || load.1 > 0) {
            self.past.push_back(Point { time, reading: self.read(load, now) });
        }
        self.recent.retain(|heard| now < heard.at + WINDOW + STATS_INTERVAL);
        while self.past.pop_front_if(|point| point.time <= time - PAST_SECONDS).is_some() {}
        let is_live = !self.recent.is_empty() || !self.past.is_empty();
        if !is_live {
            (self.recent, self.past) = Default::default();
        }
        is_live
    }
}

#[derive(Default)]
pub(crate) struct Tracks {
    functions: HashMap<ObjectName, Track>,
    /// Those that a step has to look at.
    live: HashSet<ObjectName>,
    whole: Track,
    stepped: Option<Instant>,
}

impl Tracks {
    pub fn add(&mut self, all_stats: impl Iterator<Item = CallStats>, now: Instant) {
        let (mut all_errors, mut all) = (0u32, [0u32; 37]);
        for CallStats { function, errors, latencies } in all_stats {
            all_errors = all_errors.saturating_add(errors);
            for &(bucket, count) in &latencies {
                let sum = &mut all[usize::from(bucket).min(36)];
                *sum = sum.saturating_add(count);
            }
            self.functions.entry(function.clone()).or_default().add(errors, latencies, now);
            self.live.insert(function);
        }
        self.whole.add(all_errors, (0..).zip(all).filter(|(_, count)| *count > 0).collect(), now);
        self.stepped.get_or_insert(now);
    }

    pub fn forget(&mut self, function: &ObjectName) {
        self.functions.remove(function);
        self.live.remove(function);
    }

    /// When [`Self::step`] is due.
    pub fn due(&self) -> Option<Instant> {
        self.stepped.map(|at| at + STEP)
    }

    /// Adds a point to the past. `load` is that of one function, or of all.
    pub fn step(&mut self, load: impl Fn(Option<&ObjectName>) -> Load, now: Instant, time: i64) {
        let has_past =
            |name: &&ObjectName| self.functions.get(name).is_some_and(|it| !it.past.is_empty());
        let mut room = MOST_PASTS.saturating_sub(self.live.iter().filter(has_past).count());
        self.live.retain(|name| {
            self.functions.get_mut(name).is_some_and(|track| {
                let is_new = track.past.is_empty() && room > 0;
                room -= usize::from(is_new);
                track.step(load(Some(name)), is_new || !track.past.is_empty(), now, time)
            })
        });
        let is_live = self.whole.step(load(None), true, now, time);
        self.stepped = (is_live || !self.live.is_empty()).then_some(now);
    }

    pub fn figures(&self, function: &ObjectName, load: Load, now: Instant) -> Figures {
        let never_called = Track::default();
        let track = self.functions.get(function).unwrap_or(&never_called);
        let ObjectName { namespace, name } = function.clone();
        Figures {
            namespace,
            name,
            now: track.read(load, now),
            calls: track.calls,
            errors: track.errors,
        }
    }

    pub fn past(&self, function: Option<&ObjectName>) -> Vec<Point> {
        let track = function.map_or(Some(&self.whole), |name| self.functions.get(name));
        track.iter().flat_map(|track| &track.past).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_load_from_two_routers_reads_steady_and_then_fades() {
        let (mut tracks, name, start) =
            (Tracks::default(), ObjectName::new("a", "f"), Instant::now());
        let stats = || CallStats { function: name.clone(), errors: 5, latencies: vec![(18, 50)] };
        for tenth in 0..200 {
            let now = start + Duration::from_millis(100 * tenth);
            if [0, 3].contains(&(tenth % 10)) {
                tracks.add([stats()].into_iter(), now);
            }
            let Reading { rate, error_rate, p99, .. } = tracks.figures(&name, (1, 0), now).now;
            assert!(tenth < 70 || ((rate - 100.0).abs() < 0.1 && (error_rate - 10.0).abs() < 0.1));
            assert!((0.07..=0.1).contains(&p99.unwrap()));
        }
        let later = start + Duration::from_secs(30);
        tracks.step(|_| (0, 0), later, 0);
        let figures = tracks.figures(&name, (0, 0), later);
        assert_eq!(
            (figures.now, figures.calls, tracks.past(None).len()),
            (Reading::default(), 2000, 1)
        );
        tracks.step(|_| (0, 0), later, PAST_SECONDS);
        assert_eq!((tracks.due(), tracks.past(Some(&name))), (None, Vec::new()));
    }
}

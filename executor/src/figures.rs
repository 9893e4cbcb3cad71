//! Live figures for each function, summed from the routers' counts, with a few minutes of history.
//! They are also gathered into the periods that the [`History`](crate::History) keeps for a day.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use fissile_link::{CallStats, STATS_INTERVAL};
use fissile_model::ObjectName;
use fissile_model::latency::Latencies;
use fissile_model::report::{Figures, Point, Reading};

use crate::history::{Period, Periods, whole};

/// Rates are of this long a time, which ends one interval ago so that every router has told of it.
const WINDOW: Duration = Duration::from_secs(5);
pub(crate) const STEP: Duration = Duration::from_secs(2);
pub(crate) const PAST_SECONDS: i64 = 300;
/// The functions that have a past at one time. The others have only their present.
const MOST_PASTS: usize = 1000;
/// The seconds of a period, and the most busy functions that it is for. That bounds a day's rows.
const PERIODS: [(i64, usize); 4] = [(60, 200), (300, 1000), (900, 3000), (3600, usize::MAX)];

/// A function's instances and backlog.
pub(crate) type Load = (u32, u32);

struct Received {
    at: Instant,
    errors: u32,
    latencies: Latencies,
}

pub(crate) fn reading([rate, error_rate]: [f32; 2], latencies: &Latencies, load: Load) -> Reading {
    let [p50, p99] =
        [50, 99].map(|percent| latencies.percentile(percent).map(|it| it.as_secs_f32()));
    Reading { rate, error_rate, p50, p99, instances: load.0, backlog: load.1 }
}

#[derive(Default)]
struct Track {
    recent: VecDeque<Received>,
    calls: u64,
    errors: u64,
    past: VecDeque<Point>,
    /// What it has served since the last period ended.
    period: Option<Box<Period>>,
}

impl Track {
    fn add(&mut self, errors: u32, latencies: Latencies, at: Instant) {
        self.calls += latencies.count();
        self.errors += u64::from(errors);
        let period = self.period.get_or_insert_default();
        period.errors += u64::from(errors);
        period.latencies.add(&latencies);
        self.recent.push_back(Received { at, errors, latencies });
    }

    /// Each second counts as far as it lies in the window, so a steady load reads steady.
    fn read(&self, load: Load, now: Instant) -> Reading {
        let (mut calls, mut errors) = (0.0, 0.0);
        let recent = || self.recent.iter().filter(|heard| now < heard.at + WINDOW + STATS_INTERVAL);
        for heard in recent() {
            let age = now.saturating_duration_since(heard.at);
            let share = age
                .min(WINDOW + STATS_INTERVAL - age)
                .min(STATS_INTERVAL)
                .div_duration_f32(STATS_INTERVAL);
            errors += share * heard.errors as f32;
            calls += share * heard.latencies.count() as f32;
        }
        let rates = [calls, errors].map(|count: f32| count / WINDOW.as_secs_f32());
        reading(rates, &Latencies::sum(recent().map(|heard| &heard.latencies)), load)
    }

    /// Returns whether it still holds anything that time will change.
    fn step(&mut self, load: Load, may_remember: bool, now: Instant, time: i64) -> bool {
        self.period.iter_mut().for_each(|period| period.note(load));
        if may_remember && (!self.recent.is_empty() || load.1 > 0) {
            self.past.push_back(Point {
                time,
                seconds: STEP.as_secs() as u32,
                reading: self.read(load, now),
            });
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
    /// When the present period began, and the functions that have served in it.
    began: Option<i64>,
    busy: HashSet<ObjectName>,
}

impl Tracks {
    pub fn add(
        &mut self,
        all_stats: Vec<CallStats>,
        load: impl Fn(Option<&ObjectName>) -> Load,
        now: Instant,
        time: i64,
    ) {
        let errors = all_stats.iter().map(|it| it.errors).fold(0, u32::saturating_add);
        self.whole.add(errors, Latencies::sum(all_stats.iter().map(|it| &it.latencies)), now);
        for CallStats { function, errors, latencies } in all_stats {
            let track = self.functions.entry(function.clone()).or_default();
            self.busy.extend(track.period.is_none().then(|| function.clone()));
            track.add(errors, latencies, now);
            track.period.iter_mut().for_each(|period| period.note(load(Some(&function))));
            self.live.insert(function);
        }
        if self.began.is_none() {
            self.whole.period.iter_mut().for_each(|period| period.note(load(None)));
        }
        self.stepped.get_or_insert(now);
        self.began.get_or_insert(time - time % PERIODS[0].0);
    }

    fn period_seconds(&self) -> i64 {
        PERIODS.iter().find(|(_, most)| self.busy.len() <= *most).map_or(0, |(seconds, _)| *seconds)
    }

    /// Whether the present period has had its time, or no step follows that could end it.
    pub fn is_period_over(&self, time: i64) -> bool {
        let is_over = |began| self.stepped.is_none() || time >= began + self.period_seconds();
        self.began.is_some_and(is_over)
    }

    /// Of one function, or of the whole.
    pub fn open_period(&self, of: &ObjectName) -> Option<Period> {
        let track = if *of == whole() { &self.whole } else { self.functions.get(of)? };
        let (start, seconds) = (self.began?, self.period_seconds());
        Some(Period { start, seconds, ..*track.period.clone()? })
    }

    pub fn open_periods(&self) -> Periods {
        let all = self.busy.iter().cloned().chain([whole()]);
        all.filter_map(|name| self.open_period(&name).map(|period| (name, period))).collect()
    }

    pub fn end_period(&mut self) -> Periods {
        let ended = self.open_periods();
        for name in std::mem::take(&mut self.busy) {
            self.functions.entry(name).and_modify(|track| track.period = None);
        }
        (self.whole.period, self.began) = (None, None);
        ended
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
        let latencies =
            Latencies(vec![(fissile_model::latency::Bucket::of(Duration::from_millis(90)), 50)]);
        let stats =
            || CallStats { function: name.clone(), errors: 5, latencies: latencies.clone() };
        for tenth in 0..200 {
            let now = start + Duration::from_millis(100 * tenth);
            if [0, 3].contains(&(tenth % 10)) {
                tracks.add(vec![stats()], |_| (1, 0), now, 0);
            }
            let Reading { rate, error_rate, p99, .. } = tracks.figures(&name, (1, 0), now).now;
            assert!(tenth < 70 || ((rate - 100.0).abs() < 0.1 && (error_rate - 10.0).abs() < 0.1));
            assert!((0.088..=0.092).contains(&p99.unwrap()));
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

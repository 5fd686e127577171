//! The per-pass timer.

use std::{
    fmt,
    time::{Duration, Instant},
};

/// The time spent in each pass, summed over functions and threads. Displays as a table.
#[derive(Clone, Debug, Default)]
pub struct PassTimes {
    totals: Vec<(&'static str, Duration)>,
    latest: Option<&'static str>,
}

impl PassTimes {
    /// The passes and their times, in the order in which they first ran.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        self.totals.iter().copied()
    }

    /// Does `work`, and counts its time toward `pass`.
    pub(crate) fn time<T>(&mut self, pass: &'static str, work: impl FnOnce() -> T) -> T {
        self.latest = Some(pass);
        let start = Instant::now();
        let result = work();
        self.add(pass, start.elapsed());
        result
    }

    /// The pass that was started last, and so the one that a panic came from.
    pub(crate) fn latest(&self) -> Option<&'static str> {
        self.latest
    }

    pub(crate) fn add(&mut self, pass: &'static str, time: Duration) {
        match self.totals.iter_mut().find(|(name, _)| *name == pass) {
            Some((_, total)) => *total += time,
            None => self.totals.push((pass, time)),
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(pass, time)| self.add(pass, time));
    }
}

impl fmt::Display for PassTimes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let total: Duration = self.iter().map(|(_, time)| time).sum();
        for (pass, time) in self.iter().chain([("total", total)]) {
            let share = 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
            writeln!(formatter, "{:10.3} ms {share:5.1}%  {pass}", time.as_secs_f64() * 1e3)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_add_up_by_pass() {
        let mut times = PassTimes::default();
        times.add("parse", Duration::from_millis(3));
        times.add("fold", Duration::from_millis(1));
        times.merge(&times.clone());
        let table = "     6.000 ms  75.0%  parse\n     2.000 ms  25.0%  fold\n     8.000 ms 100.0%  total\n";
        assert_eq!(times.to_string(), table);
    }
}

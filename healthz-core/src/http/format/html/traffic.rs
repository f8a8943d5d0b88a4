//! Whether the instance takes traffic, until when, and how old that knowledge is.

use std::fmt;
use std::time::Duration;

use super::Html;
use super::condition::Condition;
use super::text::{Brief, Clock, Escaped};
use crate::probe::{Class, Probe, Status};
use crate::reason::STUCK;
use crate::report::{CheckReport, Report};

/// A result that is younger than this counts as the present.
const RECENT: Duration = Duration::from_secs(1);

impl Html<'_> {
    pub(super) fn traffic(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let question = self.page.question;
        if question.probe == Probe::Ready && question.name.is_none() && self.excluded().is_none() {
            write!(f, r#"<p class="traffic {}">"#, self.condition().class())?;
            self.sentence(f, self.page.report)?;
        } else {
            // A partial view must not run, or wait for, the checks that it leaves out.
            self.last_known(f, &self.page.endpoints.health.engine().glance(Probe::Ready))?;
        }
        f.write_str("</p>")
    }

    fn last_known(&self, f: &mut fmt::Formatter<'_>, ready: &Report) -> fmt::Result {
        // Such checks fail only because nobody has asked them lately.
        if !ready.is_healthy() && failing(ready).all(|check| check.is_provisional) {
            write!(f, r#"<p class="traffic {}">"#, Condition::Off.class())?;
            f.write_str("No recent result says that this instance takes traffic.")?;
        } else {
            let condition = match ready.is_healthy() {
                true => Condition::Passing,
                false => Condition::of_report(ready).unwrap_or(Condition::Failing),
            };
            write!(f, r#"<p class="traffic {}">"#, condition.class())?;
            self.sentence(f, ready)?;
            if let Some(age) = age(ready).filter(|&age| age >= RECENT) {
                write!(f, " That rests on a result from {} ago.", Brief(age))?;
            }
        }
        let link = self.links.probe(Probe::Ready);
        if !ready.is_healthy() && link.exists() {
            write!(f, " {}", link.with_text("See why"))?;
        }
        Ok(())
    }

    fn sentence(&self, f: &mut fmt::Formatter<'_>, ready: &Report) -> fmt::Result {
        if ready.checks().any(|check| check.fails_liveness) {
            return f.write_str("This instance takes no traffic, and a restart is due.");
        }
        self.takes_traffic(f, ready)?;
        // Where a restart has a time, that has been said.
        let is_held_back = |check: &&CheckReport| {
            check.class() == Class::Liveness && !(ready.is_healthy() && check.fails_at().is_some())
        };
        let held_back = ready.checks().filter(is_held_back).find_map(|check| {
            let failure = check.failure()?;
            let trouble =
                if failure.reason().starts_with(STUCK) { "names stuck work" } else { "fails" };
            Some(format!(
                "The check {} {trouble}. {}",
                check.name(),
                self.in_words(failure.reprieve()?)
            ))
        });
        held_back.map_or(Ok(()), |sentences| write!(f, " {}", Escaped(&sentences)))
    }

    fn takes_traffic(&self, f: &mut fmt::Formatter<'_>, ready: &Report) -> fmt::Result {
        if !ready.is_healthy() {
            return f.write_str(match Condition::of_report(ready) {
                Some(Condition::Starting) => "This instance takes no traffic yet.",
                Some(Condition::Maintenance) => "This instance takes no traffic, on purpose.",
                Some(Condition::Draining) => "This instance takes no new traffic, on purpose.",
                _ => "This instance takes no traffic.",
            });
        }
        // A check that nobody has asked lately is tolerated too, but has not failed.
        let settled = deciding(ready).filter(|check| !check.is_provisional);
        let first =
            settled.filter_map(|check| Some((check.fails_at()?, check))).min_by_key(|it| it.0);
        let Some((time, check)) = first else { return f.write_str("This instance takes traffic.") };
        let event =
            if check.class() == Class::Liveness { ". A restart will be due at" } else { " until" };
        write!(
            f,
            "This instance takes traffic{event} {} ({} from now), unless {} recovers.",
            Clock::new(time, self.now),
            Brief::between(self.now, time),
            Escaped(check.name()),
        )
    }
}

/// A pass needs every check, so it is as old as the oldest. A failure needs only one.
fn age(ready: &Report) -> Option<Duration> {
    // A handle has no runs, and is read now.
    let age = |check: &CheckReport| check.age().unwrap_or_default();
    match ready.is_healthy() {
        true => deciding(ready).map(age).max(),
        false => failing(ready).map(age).min(),
    }
}

/// The checks that could stop the traffic. The pass of a startup check stands for ever.
fn deciding(ready: &Report) -> impl Iterator<Item = &CheckReport> {
    let is_done =
        |check: &CheckReport| check.class() == Class::Startup && check.failure().is_none();
    ready.checks().filter(move |check| !check.label.is_optional && !is_done(check))
}

fn failing(ready: &Report) -> impl Iterator<Item = &CheckReport> {
    ready.checks().filter(|check| check.status() == Status::Failing)
}

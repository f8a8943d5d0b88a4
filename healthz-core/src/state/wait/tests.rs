//! The rule as a table. Times are in milliseconds from the start of the run.

use super::Wait::{ForNewer, ForUsable, No};
use super::*;
use crate::check::{Check, Options, ValidCheck};
use crate::probe::Status::{self, Degraded, Failing, Passing};
use crate::source::Alarm;

fn valid(check: Check) -> ValidCheck {
    check.validate(Options::default(), Options::default()).unwrap()
}

#[test]
fn who_waits_for_what_and_how_long() {
    let (start, ms) = (Moment::now(), Duration::from_millis);
    let at = |millis| start + ms(millis);

    let db = || Check::readiness("db", || async { Ok(()) });
    let (plain, quick) = (&valid(db()), &valid(db().timeout(ms(200))));
    let tolerant = &valid(db().tolerate(ms(30_000)));
    let patient = &valid(db().failure_threshold(3));
    let optional = &valid(db().optional());
    let handle = &valid(Check::readiness("backends", Alarm::new()));

    let running = |status: Status, basis| Verdict {
        status,
        basis,
        underway: Some(start),
        ..Verdict::PASSING
    };
    let fresh = &Verdict::PASSING;
    let due = &Verdict { due_at: start, ..Verdict::PASSING };
    let passing = &running(Passing, Basis::Outcome);
    let tolerated = &Verdict { status: Degraded, ..passing.clone() };
    let past_tolerance = &running(Failing, Basis::ToleranceOrExcuseEnded);
    let pending = &running(Failing, Basis::Nothing);
    let lapsed = &running(Failing, Basis::Lapsed { ends_at: at(5000) });

    let (default, set) = (Deadline::Default, Deadline::Set(ms(300)));
    let asks = |probe, is_single, deadline, timeout| Asker::Probe {
        probe,
        is_single,
        deadline_at: at(deadline),
        timeout_at: at(timeout),
    };
    let ready = asks(Probe::Ready, false, 800, 5000);
    let earlier = asks(Probe::Ready, false, 100, 4300);
    let live = asks(Probe::Live, false, 800, 5000);
    let single = asks(Probe::Ready, true, 800, 5000);

    let [gate, lenient] = [false, true].map(|is_lenient| Asker::Gate { is_lenient });

    #[rustfmt::skip]
    let table = [
        ("a fresh result",              fresh,          plain,    default, ready,          0,    No),
        ("a run that is due",           due,            plain,    default, ready,          0,    ForNewer(at(800))),
        ("a run in flight",             passing,        plain,    default, ready,          500,  ForNewer(at(800))),
        ("one as old as the deadline",  passing,        plain,    default, ready,          800,  No),
        ("a short timeout",             passing,        quick,    default, ready,          0,    ForNewer(at(250))),
        ("the app's own deadline",      passing,        plain,    set,     ready,          0,    ForNewer(at(300))),
        ("a probe that came earlier",   pending,        plain,    default, earlier,        0,    ForUsable(at(100))),
        ("liveness, of readiness",      pending,        plain,    default, live,           0,    No),
        ("no result yet",               pending,        plain,    default, ready,          0,    ForUsable(at(800))),
        ("a tolerance that has ended",  past_tolerance, tolerant, default, ready,          0,    ForUsable(at(800))),
        ("a lapse",                     lapsed,         plain,    default, ready,          800,  ForUsable(at(5000))),
        ("the same, for an earlier one", lapsed,        plain,    default, earlier,        800,  ForUsable(at(4300))),
        ("the same, with a deadline",   lapsed,         plain,    set,     ready,          300,  No),
        ("a lapse that has ended",      pending,        plain,    default, ready,          800,  No),
        ("an optional check's lapse",   lapsed,         optional, default, ready,          800,  No),
        ("the same, on its own route",  lapsed,         optional, default, single,         800,  ForUsable(at(5000))),
        ("a handle's first runs",       pending,        handle,   default, ready,          0,    ForUsable(at(800))),
        ("a handle with an answer",     passing,        handle,   default, ready,          0,    No),
        ("a watcher, of a lapse",       lapsed,         plain,    default, Asker::Watcher, 0,    ForUsable(at(800))),
        ("the log, of a lapse",         lapsed,         plain,    default, Asker::Journal, 900,  ForUsable(at(5000))),
        ("the log, of a first run",     pending,        plain,    default, Asker::Journal, 800,  No),
        ("the log, of a handle",        pending,        handle,   default, Asker::Journal, 0,    No),
        ("a gate",                      passing,        plain,    default, gate,           900,  ForNewer(at(5000))),
        ("a gate with a tolerance",     tolerated,      tolerant, default, lenient,        0,    ForNewer(at(100))),
        ("a gate with a threshold",     passing,        patient,  default, lenient,        0,    ForNewer(at(100))),
        ("a gate with no result",       pending,        tolerant, default, lenient,        0,    ForUsable(at(5000))),
    ];
    for (case, verdict, ValidCheck { label, policy, .. }, deadline, asker, now, expected) in table {
        assert_eq!(wait(verdict, label, policy, deadline, asker, at(now)), expected, "{case}");
    }
}

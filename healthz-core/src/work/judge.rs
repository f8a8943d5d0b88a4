//! The rule for a name and the rule for a restart, as a function of the ledger and the time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::activity::ActivityKind::{CallSite, Job, Unmatched};
use super::activity::{Activity, ActivityKind};
use super::ledger::{Ledger, SHORTEST_WAIT, WARN_AFTER};
use super::waiting::{Waited, Waiting};
use super::window::Count;
use crate::clock::Moment;
use crate::reprieve::Reprieve;

/// How many requests of a route that also succeeds must get no answer.
const FEWEST_UNANSWERED: u64 = 10;

/// What one source of `stuck_after` judges by.
#[derive(Clone)]
pub(super) struct Terms {
    pub(super) limit: Duration,
    /// Whether `limit` also applies to the jobs of `Work::begin`.
    pub(super) limits_jobs: bool,
    /// When a dependency last came back. The waiting before that was its fault.
    pub(super) back_at: Moment,
    /// The activities that the last look named, each with whether that was for its share.
    pub(super) named: BTreeMap<usize, bool>,
}

pub(super) struct Findings {
    /// Worst first.
    pub(super) named: Vec<Named>,
    /// The work that has failed the source, or else that which will first if it goes on waiting.
    pub(super) countdown: Option<Countdown>,
    /// Why it does not fail, if something is named.
    pub(super) reprieve: Option<Reprieve>,
}

pub(super) struct Named {
    pub(super) activity: usize,
    /// When its trouble began, and since when that has been enough for a name.
    pub(super) began: Moment,
    pub(super) since: Moment,
    pub(super) waited: Waited,
    /// How long it has waited, or its oldest piece has.
    pub(super) length: Duration,
    /// Its recent requests, if their share is what names it.
    pub(super) answers: Option<Count>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Countdown {
    pub(super) fails_at: Moment,
    /// The same, by the waiting since `Terms::back_at` alone.
    pub(super) unexcused_at: Moment,
    pub(super) began: Moment,
}

pub(super) fn judge(ledger: &Ledger, terms: &Terms, now: Moment) -> Findings {
    let activities = &ledger.activities.all;
    let (mut own, mut requests, mut jobs) = (vec![Vec::new(); activities.len()], vec![], vec![]);
    for (_, piece) in &ledger.pieces {
        let Activity { kind, is_ignored, has_succeeded, .. } = activities[piece.activity];
        let has_waited = |&start: &_| now >= start + ledger.rule(kind).shortest_wait && !is_ignored;
        let Some(start) = piece.waits_since.filter(has_waited) else { continue };
        own[piece.activity].push(start);
        match kind {
            CallSite(_) => jobs.push(start),
            _ if has_succeeded && piece.may_restart => requests.push(start),
            _ => {}
        }
    }
    own.iter_mut().chain([&mut requests, &mut jobs]).for_each(|starts| starts.sort_unstable());
    let requests = ledger.requests.with_in_flight(&requests, ledger.rule(Unmatched), now);
    let jobs = ledger.jobs.with_in_flight(&jobs, ledger.rule(CallSite(0)), now);

    let (limit, warn_after) = (terms.limit, terms.limit.min(WARN_AFTER));
    let stuck_at = |it: &Waited, length| it.reaches(length, Moment::FIRST, now).max(it.enough_at);
    let countdown = |it: &Waited, limit| Countdown {
        fails_at: stuck_at(it, limit),
        unexcused_at: it.reaches(limit, terms.back_at, now).max(it.enough_at),
        began: it.spells.first().map_or(now, |first| first.from),
    };
    // Forty routes with a request a minute can make the whole stuck while none is so alone. Then each
    // that has any waiting is named.
    let requests_stuck_at = stuck_at(&requests, warn_after);
    let jobs_stuck_at = if terms.limits_jobs { stuck_at(&jobs, limit) } else { Moment::NEVER };
    let mut countdowns = Vec::new();
    countdowns.extend((now >= requests_stuck_at).then(|| countdown(&requests, limit)));
    countdowns.extend((now >= jobs_stuck_at).then(|| countdown(&jobs, limit)));

    let (mut named, mut answer) = (Vec::new(), ledger.last_answer);
    for (index, (activity, starts)) in activities.iter().zip(&own).enumerate() {
        // After how much waiting it is named, at what age one piece is, and when its whole was stuck.
        let (name_after, too_old, whole_stuck_at) = match activity.kind {
            _ if activity.is_ignored => continue,
            ActivityKind::Unjudged => continue,
            Job(own_limit) => (own_limit, own_limit, Moment::NEVER),
            CallSite(_) if terms.limits_jobs => (limit, limit, jobs_stuck_at),
            CallSite(_) => (warn_after, warn_after, Moment::NEVER),
            _ => (warn_after, limit, requests_stuck_at),
        };
        let waited = activity.waiting.with_in_flight(starts, ledger.rule(activity.kind), now);
        let oldest = starts.first().copied().unwrap_or(Moment::NEVER);
        let began = waited.spells.first().map_or(Moment::NEVER, |first| first.from.min(oldest));
        let stuck_at = waited.reaches(name_after, Moment::FIRST, now);
        if matches!(activity.kind, Job(_)) && now >= stuck_at {
            // A caller that cancels its job, as at a timeout, is alive. So that names the job, but only
            // the time since then counts toward a restart.
            let cancelled_at = activity.waiting.spells.last().map(|last| last.to);
            let progress_at = activity.waiting.progress_at.max(cancelled_at);
            let silence = Waiting { progress_at, spells: Vec::new() };
            let silence = silence.with_in_flight(starts, ledger.rule(activity.kind), now);
            let own = countdown(&silence, name_after);
            countdowns.extend((now >= own.fails_at).then_some(own));
        }
        let by_share =
            unanswered(ledger, activity, starts, terms.named.get(&index) == Some(&true), now);
        // A route that has fallen silent since its success holds nothing back. It was only the last to hang.
        let still_succeeds = by_share.is_some_and(|(_, count)| count.good > 0);
        let is_silent = !still_succeeds && waited.total() >= warn_after / 2;
        answer.take_if(|(route, is_success)| *route == index && *is_success && is_silent);
        let since = stuck_at.min(oldest + too_old).min(whole_stuck_at.max(began));
        let (began, since, answers) = match by_share {
            _ if now >= since => (began, since, None),
            Some((began, count)) => (began, began + ledger.span(), Some(count)),
            None => continue,
        };
        let length = waited.total().max(now.since(oldest));
        named.push(Named { activity: index, began, since, waited, length, answers });
    }
    named.sort_by_key(|it| Reverse(it.length));

    // A route that has waited through another's success shows when the trouble really began.
    let began = named.iter().filter(|it| it.answers.is_none()).map(|it| it.began).min();
    let countdown = countdowns.into_iter().min();
    let countdown =
        countdown.map(|it| Countdown { began: it.began.min(began.unwrap_or(now)), ..it });
    let is_failing = countdown.is_some_and(|it| now >= it.fails_at);
    let reprieve = reprieve(ledger, terms, &named, &requests, answer, now).filter(|_| !is_failing);
    Findings { named, countdown, reprieve }
}

/// If half of a route's requests have got no answer for a minute: since when, and the counts.
fn unanswered(
    ledger: &Ledger,
    route: &Activity,
    starts: &[Moment],
    was_named: bool,
    now: Moment,
) -> Option<(Moment, Count)> {
    let span = ledger.span();
    let overdue = starts.iter().take_while(|&&start| now >= start + span).count();
    let streaks = route.unanswered.into_iter().chain(route.left_early);
    let lasting = streaks.filter(|it| it.last >= it.first + span && now < it.last + span);
    let began = lasting.map(|it| it.first).chain(starts[..overdue].first().copied());
    let began = began.min().filter(|_| route.kind.is_request())?;

    let mut count = route.answers.within(span, now);
    // A search box cancels most of its requests, so an early leaver counts only while none succeeds.
    count.bad += overdue as u64 + if count.good == 0 { count.early } else { 0 };
    let fewest = if was_named { FEWEST_UNANSWERED / 2 } else { FEWEST_UNANSWERED };
    (count.bad >= fewest && count.is_mostly_bad(was_named)).then_some((began, count))
}

/// The one reason why what is `named` causes no restart now. `answer` is `Ledger::last_answer`.
fn reprieve(
    ledger: &Ledger,
    terms: &Terms,
    named: &[Named],
    requests: &Waited,
    answer: Option<(usize, bool)>,
    now: Moment,
) -> Option<Reprieve> {
    let activity = |it: &Named| &ledger.activities.all[it.activity];
    let routes = named.iter().filter(|it| activity(it).kind.is_request());
    let Some(worst) = routes.min_by_key(|it| !activity(it).has_succeeded) else {
        let has_no_limit =
            matches!(activity(named.first()?).kind, CallSite(_)) && !terms.limits_jobs;
        return Some(if has_no_limit { Reprieve::NoLimit } else { Reprieve::JobsEnd });
    };
    let has_enough = now >= requests.enough_at;
    let left = has_enough.then(|| requests.reaches(terms.limit, terms.back_at, now).since(now));
    let is_silent = has_enough && requests.total() >= terms.limit.min(WARN_AFTER);
    let is_recent = |at| at >= worst.began + SHORTEST_WAIT && now < at + terms.limit;
    let answer = answer.filter(|_| ledger.requests.progress_at.is_some_and(is_recent));
    Some(match (answer, left) {
        _ if !activity(worst).has_succeeded && !is_silent => Reprieve::NeverSucceeded,
        (Some((route, is_success)), left) => {
            let is_named = named.iter().any(|it| it.activity == route);
            let route = ledger.activities.all[route].to_string();
            Reprieve::Answers { route, is_success, is_named, left: left.filter(|_| is_silent) }
        }
        (None, Some(left)) => Reprieve::NotYet { left },
        _ if worst.waited.spells.is_empty() => Reprieve::ClientsLeaveEarly,
        _ if activity(worst).has_unseen_bodies => Reprieve::MayBeTheClient,
        _ => Reprieve::FewWait,
    })
}

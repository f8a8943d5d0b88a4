//! The jobs in flight, oldest first. Each step takes constant time, and seats are used again, so
//! a job allocates only if there are more at once than ever before.

use crate::clock::Moment;

/// Finds a job's seat. It means nothing once the job has left, even if another has the seat by
/// then: a request's body can outlive the request, and still call `suspend` or `start`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Key {
    index: usize,
    generation: u64,
}

/// A ring of seats, linked by their indexes. The one at `JOINT` is no job: it joins the newest to
/// the oldest.
pub(super) struct InFlight {
    seats: Vec<Seat>,
    /// The first seat that is free, or `JOINT`. Its `newer` is the next free one.
    free: usize,
    len: usize,
}

#[derive(Default)]
struct Seat {
    older: usize,
    newer: usize,
    /// `None` while it is not in the ring.
    started: Option<Moment>,
    generation: u64,
}

const JOINT: usize = 0;

impl Default for InFlight {
    fn default() -> Self {
        Self { seats: vec![Seat::default()], free: JOINT, len: 0 }
    }
}

impl InFlight {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// When each job started, oldest first.
    pub(super) fn starts(&self) -> impl Iterator<Item = Moment> {
        let newer = |seat: &&Seat| Some(&self.seats[seat.newer]);
        let ring = std::iter::successors(newer(&&self.seats[JOINT]), newer);
        ring.map_while(|seat| seat.started)
    }

    pub(super) fn oldest(&self) -> Option<Moment> {
        self.seats[self.seats[JOINT].newer].started
    }

    pub(super) fn add(&mut self, now: Moment) -> Key {
        if self.free == JOINT {
            self.free = self.seats.len();
            self.seats.push(Seat::default());
        }
        let index = self.free;
        self.free = self.seats[index].newer;
        let key = Key { index, generation: self.seats[index].generation };
        self.start(key, now);
        key
    }

    /// Puts a job into the ring as the newest, unless it is in there or has been removed.
    pub(super) fn start(&mut self, Key { index, generation }: Key, now: Moment) {
        if self.seats[index].generation != generation || self.seats[index].started.is_some() {
            return;
        }
        let older = std::mem::replace(&mut self.seats[JOINT].older, index);
        self.seats[older].newer = index;
        // Another thread may have read the clock after this one, and taken the lock first.
        let started = self.seats[older].started.max(Some(now));
        self.seats[index] = Seat { older, newer: JOINT, started, generation };
        self.len += 1;
    }

    /// Takes a job out of the ring, and keeps its seat. Gives its start, if it was in the ring.
    pub(super) fn suspend(&mut self, key: Key) -> Option<Moment> {
        let seat = Some(&mut self.seats[key.index]).filter(|it| it.generation == key.generation)?;
        let (started, older, newer) = (seat.started.take()?, seat.older, seat.newer);
        self.seats[older].newer = newer;
        self.seats[newer].older = older;
        self.len -= 1;
        Some(started)
    }

    /// Like `suspend`, and frees the seat. Call it once for each key.
    pub(super) fn remove(&mut self, key: Key) -> Option<Moment> {
        let started = self.suspend(key);
        self.seats[key.index].generation += 1;
        self.seats[key.index].newer = std::mem::replace(&mut self.free, key.index);
        started
    }
}

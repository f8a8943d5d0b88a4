//! The jobs in flight, oldest first. Each step takes constant time, and places are used again, so
//! a job allocates only if there are more at once than ever before.

use crate::clock::Moment;

/// Finds a job's place. It means nothing once the job has left, even if another has the place by
/// then: a request's body can outlive the request, and still call `pause` or `start`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Key {
    index: usize,
    generation: u64,
}

/// A ring of places, linked by their indexes. The one at `JOINT` is no job: it joins the newest to
/// the oldest.
pub(super) struct InFlight {
    places: Vec<Link>,
    free: Vec<usize>,
    len: usize,
}

#[derive(Default)]
struct Link {
    older: usize,
    newer: usize,
    /// `None` while it is not in the ring.
    started: Option<Moment>,
    generation: u64,
}

const JOINT: usize = 0;

impl Default for InFlight {
    fn default() -> Self {
        Self { places: vec![Link::default()], free: Vec::new(), len: 0 }
    }
}

impl InFlight {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// When each job started, oldest first.
    pub(super) fn starts(&self) -> impl Iterator<Item = Moment> {
        let newer = |place: &&Link| Some(&self.places[place.newer]);
        let ring = std::iter::successors(newer(&&self.places[JOINT]), newer);
        ring.map_while(|place| place.started)
    }

    pub(super) fn oldest(&self) -> Option<Moment> {
        self.places[self.places[JOINT].newer].started
    }

    pub(super) fn add(&mut self, now: Moment) -> Key {
        let index = self.free.pop().unwrap_or_else(|| {
            self.places.push(Link::default());
            self.places.len() - 1
        });
        let key = Key { index, generation: self.places[index].generation };
        self.start(key, now);
        key
    }

    /// Puts a job into the ring as the newest, unless it is in there or has been removed.
    pub(super) fn start(&mut self, Key { index, generation }: Key, now: Moment) {
        if self.places[index].generation != generation || self.places[index].started.is_some() {
            return;
        }
        let older = std::mem::replace(&mut self.places[JOINT].older, index);
        self.places[older].newer = index;
        // Another thread may have read the clock after this one, and taken the lock first.
        let started = self.places[older].started.max(Some(now));
        self.places[index] = Link { older, newer: JOINT, started, generation };
        self.len += 1;
    }

    /// Takes a job out of the ring, and keeps its place. Gives its start, if it was in the ring.
    pub(super) fn pause(&mut self, key: Key) -> Option<Moment> {
        let place =
            Some(&mut self.places[key.index]).filter(|it| it.generation == key.generation)?;
        let (started, older, newer) = (place.started.take()?, place.older, place.newer);
        self.places[older].newer = newer;
        self.places[newer].older = older;
        self.len -= 1;
        Some(started)
    }

    /// Like `pause`, and frees the place. Call it once for each key.
    pub(super) fn remove(&mut self, key: Key) -> Option<Moment> {
        let started = self.pause(key);
        self.places[key.index].generation += 1;
        self.free.push(key.index);
        started
    }
}

//! The changes of a kind's objects, for an onlooker. They come from the stand-in's cache, so looking sends no request.

use towtank_runtime::{Change, Context, Meta, View};

use crate::{JobState, job_kind::Kind};

/// An object that has come, changed or gone.
pub struct Sighting {
    pub meta: Meta,
    pub state: JobState,
    pub is_new: bool,
    pub is_gone: bool,
}

/// Gives those since it was last called. A kind without a state has none.
pub type Sightings = Box<dyn Fn() -> Vec<Sighting> + Send + Sync>;

pub(crate) fn follow<K: Kind>(cx: &Context) -> Sightings {
    let feed = cx.feed::<K>();
    let sight = |change: &Change<K>| {
        let (spec, status) = change.latest().spec_and_status();
        let (state, meta) = (K::STATE?(spec, status), View::meta(&**change.latest()).clone());
        Some(Sighting { meta, state, is_new: change.old.is_none(), is_gone: change.new.is_none() })
    };
    Box::new(move || feed.drain().iter().filter_map(sight).collect())
}

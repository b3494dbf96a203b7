//! Internal to towtank, with no stable API: Kueue.

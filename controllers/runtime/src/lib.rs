//! Internal to towtank, with no stable API: what every controller stands on.

//! Internal to towtank, with no stable API: the cluster autoscaler.

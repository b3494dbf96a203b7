//! Internal to towtank, with no stable API: the fake cloud and the kubelet.

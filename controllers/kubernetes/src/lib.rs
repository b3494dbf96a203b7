//! Internal to towtank, with no stable API: the scheduler and Kubernetes' own controllers.

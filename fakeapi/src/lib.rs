//! Internal to towtank, with no stable API: an in-memory Kubernetes API server.

//! A whole Kubernetes batch cluster in one process, on virtual time.

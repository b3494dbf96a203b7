//! What Kueue did and why it waits, as values. All of our own wording is here, and nothing reads it back.

mod few;
mod grant;
mod happening;
mod hindrance;
mod job_verdict;
mod object_verdict;
mod placement;
mod protection;
mod shortage;
mod workload_verdict;

pub use few::{Few, Groups, MOST_NAMED};
pub use grant::Grant;
pub use happening::{Happened, QueueFault, QueueProblem, Requeue};
pub use hindrance::Hindrance;
pub use job_verdict::JobVerdict;
pub use object_verdict::{CheckProgress, ObjectVerdict};
pub use placement::{Absence, Bundle, Gaps, Share};
pub use protection::{BorrowRule, Policy, Protection, Shares, WithinQuota};
pub use shortage::{BorrowingLimit, Bound, Ceiling, Holding, Idleness, Lender, QuotaOwner, Shortage};
pub use workload_verdict::{Deferred, Grounds, Title, Wait, WorkloadVerdict};

fn plural(count: i64) -> &'static str {
    if count == 1 { "" } else { "s" }
}

//! JSON patches and strategic merge patches, as functions of values.

mod json;
mod strategic;

pub use self::json::apply as json;
pub use self::strategic::apply as strategic;

use crate::error::ApiError;

/// Upstream tells nothing more of a patch that does not fit its object.
fn rejected() -> ApiError {
    ApiError::new(422, "Invalid", "the server rejected our request due to an error in our request").about("", "", "")
}

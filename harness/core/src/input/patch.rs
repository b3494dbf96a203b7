//! The ways to patch.

/// What a patch is sent to, and how it is merged.
#[derive(Clone, Copy)]
pub(crate) struct Patching {
    pub is_of_status: bool,
    pub is_strategic: bool,
}

impl Patching {
    pub const MERGE: Self = Self { is_of_status: false, is_strategic: false };
    pub const STRATEGIC: Self = Self { is_strategic: true, ..Self::MERGE };

    pub const fn of_status(self) -> Self {
        Self { is_of_status: true, ..self }
    }

    pub fn subresource(self) -> &'static str {
        if self.is_of_status { "/status" } else { "" }
    }

    pub fn media_type(self) -> &'static str {
        if self.is_strategic { "application/strategic-merge-patch+json" } else { "application/merge-patch+json" }
    }
}

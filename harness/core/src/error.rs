//! Errors that say what is wrong, where, and what to try.

use std::{
    any::Any,
    error::Error as StdError,
    fmt::{self, Write},
    panic::Location,
};

use crate::{
    output::Report,
    text::{Place, Tamed, secrets::without_quoted_secret, tame},
};

/// The result of anything that towtank does.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// What went wrong. It prints the same with `{}` and `{:?}`, so a failed test reads well.
///
/// `?` makes one of any other error, be it kube's, serde's, anyhow's or a `Box<dyn Error>`, with its causes and the line
/// of the `?`. It is a [`std::error::Error`] itself, so `?` also makes any of those of it.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    place: Option<Place>,
    notes: Vec<String>,
    /// What the user's controllers have met in the run. It can differ between seeds that fail alike.
    background: Vec<String>,
    help: Option<String>,
    report: Option<Report>,
}

/// The sort of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file or an argument cannot be used.
    Input,
    /// The API server refused an object or a request.
    Refused,
    /// The cluster is not as expected.
    Expectation,
    /// The cluster could not be run: a controller crashed or never came to rest, or its server cannot be reached.
    Cluster,
    /// The chosen target cannot run this. The message says why.
    Skipped,
    /// The test's own code has failed, with an error that is not towtank's or kube's.
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let message = tame(&without_quoted_secret(&message.to_string())).into_owned();
        let (notes, background) = Default::default();
        Self(Box::new(Details { kind, message, place: None, notes, background, help: None, report: None }))
    }

    pub(crate) fn input(message: impl ToString) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn cluster(message: impl ToString) -> Self {
        Self::new(ErrorKind::Cluster, message)
    }

    /// A place that it has already is the more exact, and stays.
    pub(crate) fn at(mut self, place: Place) -> Self {
        if self.0.place.is_none() {
            let Details { message, notes, help, .. } = &mut *self.0;
            [message].into_iter().chain(notes).chain(help).for_each(|text| *text = place.conceal(text));
            self.0.place = Some(place);
        }
        self
    }

    pub(crate) fn notes(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.0.notes.extend(notes);
        self
    }

    /// Replaces any earlier one.
    pub(crate) fn with_background(mut self, background: Vec<String>) -> Self {
        self.0.background = background;
        self
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Offers the candidate that `written` is a misspelling of, if any.
    pub(crate) fn suggest<'a>(self, written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match towtank_runtime::suggest::closest(written, candidates) {
            Some(meant) => self.help(format!("did you mean `{meant}`?")),
            None => self,
        }
    }

    pub(crate) fn with_report(mut self, report: Report) -> Self {
        self.0.report = Some(report);
        self
    }

    /// Its sort.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong, without the place and the advice.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// For a scenario that failed, the run up to then.
    pub fn report(&self) -> Option<&Report> {
        self.0.report.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let f = &mut Tamed(f);
        f.write_str(&self.0.message)?;
        if let Some(place) = &self.0.place {
            write!(f, "\n{}", place.excerpt())?;
        }
        for note in self.0.notes.iter().chain(&self.0.background) {
            write!(f, "\n     = {note}")?;
        }
        self.0.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl StdError for Error {}

/// No type has it. The conversion below would overlap with `From<T> for T` if [`Error`] met its bounds, so it asks for
/// [`Unpin`], which every other error has, and [`Error`] is made not to be.
trait Never {}

#[doc(hidden)]
impl Unpin for Error where for<'a> &'a Error: Never {}

/// The bounds are not [`std::error::Error`], which anyhow's, eyre's and boxed errors lack.
impl<E: fmt::Display + fmt::Debug + Unpin + 'static> From<E> for Error {
    #[track_caller]
    fn from(error: E) -> Self {
        let caller = Location::caller();
        let is_users = !caller.file().starts_with(file!().trim_end_matches("error.rs"))
            && !caller.file().contains("library/core/");
        Self::foreign(&error).notes(is_users.then(|| format!("this is from {caller}")))
    }
}

impl Error {
    fn foreign<E: fmt::Display + fmt::Debug + 'static>(error: &E) -> Self {
        let any: &dyn Any = error;
        match any.downcast_ref() {
            Some(kube::Error::Api(status)) => return Self::new(ErrorKind::Refused, &status.message),
            Some(other) => return Self::cluster(with_causes(other)),
            None => {}
        }
        let standard = (any.downcast_ref::<Box<dyn StdError>>().map(|it| &**it))
            .or_else(|| any.downcast_ref::<Box<dyn StdError + Send + Sync>>().map(|it| &**it as _))
            .or_else(|| any.downcast_ref::<std::io::Error>().map(|it| it as _))
            .or_else(|| any.downcast_ref::<serde_json::Error>().map(|it| it as _));
        if let Some(standard) = standard {
            return Self::new(ErrorKind::Other, with_causes(standard));
        }
        // anyhow and eyre give their causes with `{:#}`. Any other error's are out of reach, but for its `{:?}`.
        let whole = format!("{error:?}");
        let says_more = !whole.trim_start_matches('"').starts_with(&error.to_string());
        Self::new(ErrorKind::Other, format!("{error:#}")).notes(says_more.then_some(whole))
    }
}

/// The error, and each of its sources that it does not quote already.
pub(crate) fn with_causes(error: &dyn StdError) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

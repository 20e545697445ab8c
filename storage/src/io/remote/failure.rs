//! Why a request failed, in words that hold no credential, and when to try it again.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};
use reqwest::StatusCode;
use tokio::sync::Semaphore;

use crate::Error;
use crate::io::process::PerProcess;
use crate::io::redact;

/// The requests that a process has under way at once.
const MOST_REQUESTS: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// A range lies past the end of its object.
pub(super) const PAST_END: ErrorKind = ErrorKind::UnexpectedEof;
/// The object is not the one that was opened.
pub(super) const CHANGED: ErrorKind = ErrorKind::StaleNetworkFileHandle;

pub(super) type Outcome<T> = Result<T, Failure>;

#[derive(Debug, Clone)]
pub(super) struct Failure {
    pub kind: ErrorKind,
    problem: String,
}

impl Failure {
    pub fn new(kind: ErrorKind, problem: impl ToString) -> Self {
        Self { kind, problem: redact(&problem.to_string()).into_owned() }
    }

    /// A fault that may pass.
    pub fn passing(problem: impl ToString) -> Self {
        Self::new(ErrorKind::ConnectionAborted, problem)
    }

    pub fn changed() -> Self {
        Self::new(CHANGED, "it has changed")
    }

    /// Of the `body`, only a service's error code is shown: the rest may repeat the request's credentials.
    pub fn of_status(status: StatusCode, body: &str) -> Self {
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map(|(code, _)| code);
        let code = code.filter(|code| code.len() < 60 && code.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let (kind, remedy) = match (status.as_u16(), code) {
            (_, Some("RequestTimeout" | "SlowDown" | "InternalError" | "ConditionalRequestConflict")) => {
                (ErrorKind::ConnectionAborted, "")
            }
            (_, Some("AuthorizationHeaderMalformed")) => (ErrorKind::Other, ": check the storage option region"),
            (401 | 403, _) => (
                ErrorKind::PermissionDenied,
                ": check the credentials, or set the storage option anonymous=true for public data",
            ),
            (404 | 410, _) => (ErrorKind::NotFound, ""),
            (304 | 409 | 412, _) => (ErrorKind::AlreadyExists, ""),
            (416, _) => (PAST_END, ""),
            (408 | 429 | 500 | 502.., _) => (ErrorKind::ConnectionAborted, ""),
            _ => (ErrorKind::Other, ""),
        };
        let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
        Self::new(kind, format!("the server answered {status}{code}{remedy}"))
    }

    /// The error of an `action`, such as "read", at a place.
    pub fn at(self, action: &'static str, place: String) -> Error {
        match self.kind {
            CHANGED => Error::Changed { place },
            ErrorKind::AlreadyExists => Error::Exists { place },
            kind => Error::io(action, place, io::Error::new(kind, self.problem)),
        }
    }

    pub fn advising(self, advice: &str) -> Self {
        Self { problem: format!("{}: {advice}", self.problem), ..self }
    }
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The outer errors repeat the URL, and say less.
fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        let text = error.to_string();
        if ["169.254.169.254", "metadata.google.internal"].iter().any(|instance| text.contains(instance)) {
            let problem =
                "no credentials were found: give some, or set the storage option anonymous=true for public data";
            return Self::new(ErrorKind::NotConnected, problem);
        }
        let request = causes(&error).find_map(|cause| cause.downcast_ref::<RetryError>());
        if let Some((request, status)) = request.and_then(|request| Some((request, request.status()?))) {
            return Self::of_status(status, request.body().unwrap_or_default());
        }
        let cause = root_cause(&error);
        match causes(&error).find_map(|cause| cause.downcast_ref::<HttpError>()).map(HttpError::kind) {
            Some(HttpErrorKind::Connect) => Self::new(ErrorKind::NotConnected, cause),
            Some(HttpErrorKind::InvalidRequest) => Self::new(ErrorKind::InvalidInput, cause),
            Some(_) => Self::passing(cause),
            None if matches!(error, object_store::Error::NotFound { .. }) => Self::new(ErrorKind::NotFound, cause),
            None if cause.contains("non-partial response") => Self::new(PAST_END, cause),
            None => Self::new(ErrorKind::Other, cause),
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        match root_cause(&error) {
            cause if error.is_connect() => Self::new(ErrorKind::NotConnected, cause),
            cause if error.is_builder() || error.is_redirect() => Self::new(ErrorKind::InvalidInput, cause),
            cause => Self::passing(cause),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Other, error)
    }
}

/// How long a store waits for its server, and how often it asks again.
pub(super) struct Patience {
    retries: u32,
    timeout: Duration,
    has_answered: AtomicBool,
}

struct Requests(Semaphore);

impl Default for Requests {
    fn default() -> Self {
        Self(Semaphore::new(MOST_REQUESTS))
    }
}

impl Patience {
    pub fn new(retries: u32, timeout: Duration) -> Self {
        Self { retries, timeout, has_answered: AtomicBool::new(false) }
    }

    /// Waits for one step of a request, such as its answer or the next piece of its body.
    pub async fn step<T>(&self, step: impl Future<Output = T>) -> Outcome<T> {
        self.sending(0, step).await
    }

    /// Like [`step`](Self::step), and allows that time again for each mebibyte that is sent.
    pub async fn sending<T>(&self, bytes: usize, step: impl Future<Output = T>) -> Outcome<T> {
        let limit = self.timeout.saturating_mul(1 + (bytes >> 20) as u32);
        let silent = |_| Failure::new(ErrorKind::TimedOut, format!("the server was silent for {limit:?}"));
        tokio::time::timeout(limit, step).await.map_err(silent)
    }

    /// Makes a request until it succeeds, fails for good, or has used up its retries.
    pub async fn retry<T, F: Future<Output = Outcome<T>>>(&self, mut request: impl FnMut() -> F) -> Outcome<T> {
        static REQUESTS: PerProcess<Requests> = PerProcess::new();
        let (mut tries, mut spent) = (0, 0);
        loop {
            let turn = REQUESTS.get().0.acquire().await;
            let outcome = request().await;
            drop(turn);
            let cost = match outcome.as_ref().map_err(|failure| failure.kind) {
                // A wrong address should not take half a minute to show.
                Err(ErrorKind::NotConnected) if !self.has_answered.load(Relaxed) => 4,
                Err(ErrorKind::TimedOut) => 4,
                Err(ErrorKind::NotConnected | ErrorKind::ConnectionAborted) => 1,
                _ => {
                    self.has_answered.store(true, Relaxed);
                    return outcome;
                }
            };
            (tries, spent) = (tries + 1, spent + cost);
            let Some(failure) = outcome.err() else { unreachable!("a success has been returned") };
            if spent > self.retries {
                return Err(Failure { problem: format!("{} (try {tries}, the last)", failure.problem), ..failure });
            }
            log::debug!("trying again: {}", failure.problem);
            let pause = FIRST_PAUSE.saturating_mul(1 << (tries - 1).min(16)).min(LONGEST_PAUSE);
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }
}

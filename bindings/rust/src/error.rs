use std::ffi::c_int;
use std::fmt;

use crate::sys;

/// What went wrong, as `fr_status` has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call itself is wrong, such as an unknown option.
    InvalidArgument,
    /// A file could not be read or written.
    File,
    /// The model is damaged, foreign or inconsistent.
    InvalidModel,
    /// The model is valid, but needs something that Ferrule or the device lacks.
    Unsupported,
    /// An input is missing, or has the wrong type, shape or values.
    InvalidInput,
    /// Past one of the stated limits.
    LimitExceeded,
    /// On the host or the device, or past the memory cap.
    OutOfMemory,
    /// There is no such device, or its driver is missing.
    DeviceUnavailable,
    /// A compile, copy or launch failed. The device is still usable.
    DeviceFailure,
    /// The device is unusable for the rest of the process.
    DeviceLost,
    /// A [`Canceller`](crate::Canceller) ended the run.
    Cancelled,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a call that can fail returns.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::InvalidArgument, message: message.into() }
    }

    /// For telling failures apart.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Gives a function of the library its `fr_error`.
pub(crate) fn call(function: impl FnOnce(*mut sys::fr_error) -> sys::Status) -> Result<()> {
    use ErrorKind::*;
    const KINDS: [ErrorKind; 11] = [
        InvalidArgument,
        File,
        InvalidModel,
        Unsupported,
        InvalidInput,
        LimitExceeded,
        OutOfMemory,
        DeviceUnavailable,
        DeviceFailure,
        DeviceLost,
        Cancelled,
    ];
    let mut error = sys::fr_error { status: 0, message: [0; 2044] };
    match function(&mut error) {
        0 => Ok(()),
        status => Err(Error {
            kind: KINDS.get(status as usize - 1).copied().unwrap_or(DeviceFailure),
            // SAFETY: the library terminates a message.
            message: unsafe { sys::text(error.message.as_ptr()) }.unwrap_or_default(),
        }),
    }
}

/// An index or a count. One that is too large stays so, for the library to refuse.
pub(crate) fn int(number: usize) -> c_int {
    number.try_into().unwrap_or(c_int::MAX)
}

pub(crate) fn long(number: usize) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

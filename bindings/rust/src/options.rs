use std::ffi::CString;
use std::fmt::Display;
use std::path::Path;
use std::ptr;

use crate::error::{Error, Result};
use crate::sys;

/// Keys and values, which `ferrule.h` lists for each call. An unknown key is refused by the call.
///
/// ```
/// let options = ferrule::Options::new().set("device", "cpu").set("threads", 2).switch("tune", false);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Options(Vec<String>);

impl Options {
    /// None.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a key. The last of a repeated key holds, unless it is a repeatable one.
    #[must_use]
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.0.push(format!("{key}={value}"));
        self
    }

    /// Adds a key that takes "on" or "off".
    #[must_use]
    pub fn switch(self, key: &str, is_on: bool) -> Self {
        self.set(key, if is_on { "on" } else { "off" })
    }

    /// The list lasts as long as `work`.
    pub(crate) fn with<T>(&self, work: impl FnOnce(sys::Options) -> Result<T>) -> Result<T> {
        let strings = self.0.iter().map(|pair| terminated(pair.as_bytes())).collect::<Result<Vec<_>>>()?;
        let list: Vec<_> = strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        work(list.as_ptr())
    }
}

pub(crate) fn terminated(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|_| Error::argument("a path, name or option holds a null character"))
}

/// Its own bytes on Unix, and UTF-8 on Windows.
pub(crate) fn path_text(path: &Path) -> Result<CString> {
    terminated(path.as_os_str().as_encoded_bytes())
}

//! Vendors' libraries, loaded at run time and never closed.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy)]
pub(crate) struct Library(usize);

impl Library {
    pub(crate) fn open(path: impl AsRef<Path>, flags: i32) -> Result<Self, String> {
        let path = CString::new(path.as_ref().as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: these libraries may be loaded at any time. `dlerror` gives null or a string, and clears the error,
        // which the job must not find.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | flags);
            let error = libc::dlerror().as_ref().map(|error| CStr::from_ptr(error).to_string_lossy().into_owned());
            if library.is_null() { Err(error.unwrap_or_default()) } else { Ok(Self(library as usize)) }
        }
    }

    /// # Safety
    /// `F` is the type of a pointer to this function.
    pub(crate) unsafe fn function<F>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the handle came from `open`, and the type is the caller's promise.
        unsafe {
            let function = libc::dlsym(self.0 as *mut c_void, name.as_ptr());
            libc::dlerror();
            (!function.is_null()).then(|| std::mem::transmute_copy(&function))
        }
    }
}

/// The file that a function was loaded from.
pub(crate) fn file_of(function: *const c_void) -> Option<PathBuf> {
    // SAFETY: it fills plain data, and the name lives as long as the library.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(function, &mut found) != 0 && !found.dli_fname.is_null();
        is_known.then(|| std::ffi::OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

/// Declares a struct of a library's functions, each of which returns a 32-bit status.
macro_rules! functions {
    ($(#[$doc:meta])* $name:ident { $($field:ident = $symbol:literal ($($argument:ty),*);)* }) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub(super) struct $name {
            pub(super) library: Library,
            pub(super) path: std::path::PathBuf,
            $(pub(super) $field: unsafe extern "C" fn($($argument),*) -> u32,)*
        }

        impl $name {
            pub(super) fn bind(library: Library, path: std::path::PathBuf) -> Result<Self, String> {
                let lacking = |symbol: &CStr| format!("{} lacks {symbol:?}", path.display());
                // SAFETY: these are the functions' types in the vendor's headers.
                unsafe {
                    Ok(Self { $($field: library.function($symbol).ok_or_else(|| lacking($symbol))?,)* library, path })
                }
            }
        }
    };
}
pub(crate) use functions;

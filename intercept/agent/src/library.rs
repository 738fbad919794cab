//! Vendors' libraries, loaded at run time and never closed.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::elf;

#[derive(Clone, Copy)]
pub(crate) struct Library(usize);

impl Library {
    pub(crate) fn open(path: impl AsRef<Path>, flags: i32) -> Result<Self, String> {
        Self::open_with(path, libc::RTLD_NOW | flags)
    }

    /// For all other libraries to see, and with functions that are looked up at their first call.
    pub(crate) fn open_lazily(path: &Path) -> Result<Self, String> {
        Self::open_with(path, libc::RTLD_LAZY | libc::RTLD_GLOBAL)
    }

    fn open_with(path: impl AsRef<Path>, flags: i32) -> Result<Self, String> {
        let path = CString::new(path.as_ref().as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: these libraries may be loaded at any time. `dlerror` gives null or a string, and clears the error,
        // which the job must not find.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), flags);
            let error = libc::dlerror().as_ref().map(|error| CStr::from_ptr(error).to_string_lossy().into_owned());
            if library.is_null() { Err(error.unwrap_or_default()) } else { Ok(Self(library as usize)) }
        }
    }

    /// The first library that the job has loaded, from any folder, whose file name starts so.
    pub(crate) fn loaded(start: &str) -> Option<Self> {
        Self::open(loaded_path(start)?, libc::RTLD_NOLOAD).ok()
    }

    pub(crate) fn address_of(self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle came from `open`. `dlerror` clears the error, which the job must not find.
        unsafe {
            let address = libc::dlsym(self.0 as *mut c_void, name.as_ptr());
            libc::dlerror();
            (!address.is_null()).then_some(address as usize)
        }
    }

    /// # Safety
    /// `F` is the type of a pointer to this function.
    pub(crate) unsafe fn function<F>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the caller's promise.
        self.address_of(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}

/// The path of the library that [`Library::loaded`] gives.
pub(crate) fn loaded_path(start: &str) -> Option<PathBuf> {
    let mut found = None;
    elf::for_each_object(|object| {
        let path = Path::new(OsStr::from_bytes(object.path.to_bytes()));
        if found.is_none() && path.file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes())) {
            found = Some(path.to_owned());
        }
    });
    found
}

/// Loads the library `name` from the folder of `neighbour`, and frees the pages that its initializers have only
/// filled with zeros.
pub(crate) fn load_and_trim(neighbour: &Path, name: &str) {
    // A library that was loaded before may be in use, and is left as it is.
    if Library::open(name, libc::RTLD_NOLOAD).is_ok() {
        return;
    }
    let Ok(Library(handle)) = Library::open(neighbour.with_file_name(name), 0) else { return };
    let mut link_map = std::ptr::null::<usize>();
    // SAFETY: the handle came from `open`. A link map starts with its object's base address.
    let base = unsafe {
        if libc::dlinfo(handle as *mut c_void, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast()) != 0 {
            return;
        }
        *link_map
    };
    let page_size = elf::page_size();
    elf::for_each_object(|object| {
        for header in object.headers.iter().filter(|header| object.base == base && header.p_type == libc::PT_LOAD) {
            let segment = object.addresses_of(header);
            let first_page = (segment.start + header.p_filesz as usize).next_multiple_of(page_size);
            for page in (first_page..segment.end / page_size * page_size).step_by(page_size) {
                // SAFETY: nothing calls into the library yet. What lies past the file's part of a segment is anonymous
                // memory, so it reads as zero after this too.
                unsafe {
                    let words = std::slice::from_raw_parts(page as *const u64, page_size / 8);
                    if words.iter().fold(0, |all, word| all | word) == 0 {
                        libc::madvise(page as *mut c_void, page_size, libc::MADV_DONTNEED);
                    }
                }
            }
        }
    });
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

/// Declares a struct of a library's functions, each of which returns a 32-bit status. The library may lack the
/// `optional` ones.
macro_rules! functions {
    (
        $(#[$doc:meta])* $name:ident { $($field:ident = $symbol:literal ($($argument:ty),*);)* }
        $(optional { $($optional:ident = $optional_symbol:literal ($($optional_argument:ty),*);)* })?
    ) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub(super) struct $name {
            pub(super) library: Library,
            pub(super) path: std::path::PathBuf,
            $(pub(super) $field: unsafe extern "C" fn($($argument),*) -> u32,)*
            $($(pub(super) $optional: Option<unsafe extern "C" fn($($optional_argument),*) -> u32>,)*)?
        }

        impl $name {
            pub(super) fn bind(library: Library, path: std::path::PathBuf) -> Result<Self, String> {
                let lacking = |symbol: &CStr| format!("{} lacks {symbol:?}", path.display());
                // SAFETY: these are the functions' types in the vendor's headers.
                unsafe {
                    Ok(Self {
                        $($field: library.function($symbol).ok_or_else(|| lacking($symbol))?,)*
                        $($($optional: library.function($optional_symbol),)*)?
                        library,
                        path,
                    })
                }
            }
        }
    };
}
pub(crate) use functions;

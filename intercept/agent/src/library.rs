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

/// Loads a library, and gives back the pages that its initializers have only filled with zeros.
pub(crate) fn load_lean(path: &Path, name: &str) {
    // One that was loaded before may be in use.
    let Err(_) = Library::open(name, libc::RTLD_NOLOAD) else { return };
    let Ok(Library(handle)) = Library::open(path.with_file_name(name), 0) else { return };
    // SAFETY: a handle leads to the address at which the library's ELF header is mapped. Nothing calls into it yet, and
    // what lies past the file's part of a segment is anonymous, so it reads as zero after this too.
    unsafe {
        let (mut map, page) = (std::ptr::null::<usize>(), libc::sysconf(libc::_SC_PAGESIZE) as usize);
        if libc::dlinfo(handle as *mut c_void, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
            return;
        }
        let (base, header) = (*map, &*(*map as *const libc::Elf64_Ehdr));
        let segments = (base + header.e_phoff as usize) as *const libc::Elf64_Phdr;
        for it in
            std::slice::from_raw_parts(segments, header.e_phnum.into()).iter().filter(|it| it.p_type == libc::PT_LOAD)
        {
            let [start, end] = [it.p_filesz, it.p_memsz].map(|size| base + (it.p_vaddr + size) as usize);
            for at in (start.next_multiple_of(page)..end / page * page).step_by(page) {
                if std::slice::from_raw_parts(at as *const u64, page / 8).iter().fold(0, |all, word| all | word) == 0 {
                    libc::madvise(at as *mut c_void, page, libc::MADV_DONTNEED);
                }
            }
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

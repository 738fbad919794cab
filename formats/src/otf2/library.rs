//! The functions of libotf2 that a serial writer needs. The library is loaded at run time.
#![allow(unsafe_code, reason = "it calls libotf2")]

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use libloading::Library;

type Handle = *mut c_void;

/// The smallest size that libotf2 accepts. Each location has one chunk in memory.
const CHUNK_BYTES: u64 = 256 << 10;
/// A definition must fit into a chunk, and a name can be 256 KiB.
const DEFINITION_CHUNK_BYTES: u64 = 1 << 20;
const MAX_STRING_BYTES: usize = 256 << 10;

// Values from OTF2's headers.
const UNDEFINED: u32 = u32::MAX;
const FILEMODE_WRITE: u8 = 0;
const SUBSTRATE_POSIX: u8 = 1;
const COMPRESSION_NONE: u8 = 1;
const FLUSH_NOW: u8 = 1;
const TYPE_STRING: u8 = 11;
const REGION_ROLE_FUNCTION: u8 = 1;
const PARADIGM_USER: u8 = 1;
const LOCATION_GROUP_PROCESS: u8 = 1;
const LOCATION_GROUP_ACCELERATOR: u8 = 2;
const DOMAIN_ACCELERATOR_DEVICE: u8 = 7;
const LOCATION_CPU_THREAD: u8 = 1;
const LOCATION_ACCELERATOR_STREAM: u8 = 2;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Functions {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
            _library: Library,
        }

        impl Functions {
            fn bind(library: Library) -> Result<Self> {
                // SAFETY: these are the types in the headers of OTF2 3, and the library stays loaded beside them.
                unsafe { Ok(Self { $($name: *library.get(concat!("OTF2_", stringify!($name)))?,)* _library: library }) }
            }
        }
    };
}

functions! {
    Error_GetDescription(c_int) -> *const c_char;
    Archive_Open(*const c_char, *const c_char, u8, u64, u64, u8, u8) -> Handle;
    Archive_GetVersion(Handle, *mut u8, *mut u8, *mut u8) -> c_int;
    Archive_SetFlushCallbacks(Handle, *const FlushCallbacks, Handle) -> c_int;
    Archive_SetMemoryCallbacks(Handle, *const MemoryCallbacks, Handle) -> c_int;
    Archive_SetSerialCollectiveCallbacks(Handle) -> c_int;
    Archive_OpenEvtFiles(Handle) -> c_int;
    Archive_OpenDefFiles(Handle) -> c_int;
    Archive_GetEvtWriter(Handle, u64) -> Handle;
    Archive_GetDefWriter(Handle, u64) -> Handle;
    Archive_GetGlobalDefWriter(Handle) -> Handle;
    Archive_CloseEvtWriter(Handle, Handle) -> c_int;
    Archive_CloseDefWriter(Handle, Handle) -> c_int;
    Archive_CloseEvtFiles(Handle) -> c_int;
    Archive_CloseDefFiles(Handle) -> c_int;
    Archive_Close(Handle) -> c_int;
    AttributeList_New() -> Handle;
    AttributeList_Delete(Handle) -> c_int;
    AttributeList_AddStringRef(Handle, u32, u32) -> c_int;
    EvtWriter_Enter(Handle, Handle, u64, u32) -> c_int;
    EvtWriter_Leave(Handle, Handle, u64, u32) -> c_int;
    GlobalDefWriter_WriteClockProperties(Handle, u64, u64, u64, u64) -> c_int;
    GlobalDefWriter_WriteString(Handle, u32, *const c_char) -> c_int;
    GlobalDefWriter_WriteAttribute(Handle, u32, u32, u32, u8) -> c_int;
    GlobalDefWriter_WriteRegion(Handle, u32, u32, u32, u32, u8, u8, u32, u32, u32, u32) -> c_int;
    GlobalDefWriter_WriteSystemTreeNode(Handle, u32, u32, u32, u32) -> c_int;
    GlobalDefWriter_WriteSystemTreeNodeDomain(Handle, u32, u8) -> c_int;
    GlobalDefWriter_WriteLocationGroup(Handle, u32, u32, u8, u32, u32) -> c_int;
    GlobalDefWriter_WriteLocation(Handle, u64, u32, u8, u64, u32) -> c_int;
}

static FUNCTIONS: LazyLock<Result<Functions>> = LazyLock::new(|| {
    let usual =
        ["libotf2.so.10", "libopen-trace-format2.so.10", "libotf2.so", "libotf2.dylib"].map(OsString::from).into();
    let names: Vec<_> = std::env::var_os("GPUTAP_OTF2").map_or(usual, |name| vec![name]);
    // SAFETY: libotf2 may be loaded at any time.
    let library = names.iter().find_map(|name| unsafe { Library::new(name) }.ok());
    Functions::bind(library.context(
        "libotf2 3 does not load. Install it (Debian: libopen-trace-format2-10), or set GPUTAP_OTF2 to its path",
    )?)
});

fn functions() -> Result<&'static Functions> {
    FUNCTIONS.as_ref().map_err(|error| anyhow!("{error:#}"))
}

pub(crate) fn check() -> Result<()> {
    functions().map(drop)
}

#[repr(C)]
struct FlushCallbacks(extern "C" fn(Handle, u8, u64, Handle, bool) -> u8, Option<extern "C" fn()>);

#[repr(C)]
struct MemoryCallbacks(
    unsafe extern "C" fn(Handle, u8, u64, *mut Handle, u64) -> Handle,
    unsafe extern "C" fn(Handle, u8, u64, *mut Handle, bool),
);

extern "C" fn always_flush(_: Handle, _: u8, _: u64, _: Handle, _: bool) -> u8 {
    FLUSH_NOW
}

/// Refusing a second chunk makes libotf2 write the first. By default, libotf2 would hold 128 MB for each location.
unsafe extern "C" fn allocate(_: Handle, _: u8, _: u64, chunk: *mut Handle, bytes: u64) -> Handle {
    // SAFETY: `chunk` points to the buffer's user data, which only these two callbacks use.
    unsafe {
        if !(*chunk).is_null() {
            return null_mut();
        }
        *chunk = libc::malloc(bytes as usize);
        *chunk
    }
}

unsafe extern "C" fn free_all(_: Handle, _: u8, _: u64, chunk: *mut Handle, _: bool) {
    // SAFETY: `chunk` points to the buffer's user data, which is null or was allocated by `malloc`.
    unsafe { libc::free(std::ptr::replace(chunk, null_mut())) }
}

/// An archive that is being written. All its references are numbers that the caller chooses.
pub(super) struct Archive {
    otf2: &'static Functions,
    archive: Handle,
    definitions: Handle,
    attributes: Handle,
}

// SAFETY: an archive may be used from any one thread at a time.
unsafe impl Send for Archive {}

/// Calls a function that returns an error code.
macro_rules! call {
    ($self:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: the handles are those of this open archive, and strings outlive the call.
        $self.check(unsafe { ($self.otf2.$function)($($argument),*) })
    };
}

impl Archive {
    fn check(&self, code: c_int) -> Result<()> {
        if code != 0 {
            // SAFETY: libotf2 returns a static string for any code.
            let cause = unsafe { CStr::from_ptr((self.otf2.Error_GetDescription)(code)) };
            bail!("libotf2 failed: {}", cause.to_string_lossy());
        }
        Ok(())
    }

    fn handle(handle: Handle) -> Result<Handle> {
        Some(handle).filter(|handle| !handle.is_null()).context("libotf2 could not open a file")
    }

    /// `anchor` is the path of the `.otf2` file.
    pub(super) fn open(anchor: &Path) -> Result<Self> {
        static FLUSH: FlushCallbacks = FlushCallbacks(always_flush, None);
        static MEMORY: MemoryCallbacks = MemoryCallbacks(allocate, free_all);
        let (otf2, anchor) = (functions()?, std::path::absolute(anchor)?);
        let [folder, name] = [anchor.parent().map(Path::as_os_str), anchor.file_stem()]
            .map(|part| CString::new(part.unwrap_or_default().as_encoded_bytes()));
        // SAFETY: the strings outlive the call.
        let archive = Self::handle(unsafe {
            (otf2.Archive_Open)(
                folder?.as_ptr(),
                name?.as_ptr(),
                FILEMODE_WRITE,
                CHUNK_BYTES,
                DEFINITION_CHUNK_BYTES,
                SUBSTRATE_POSIX,
                COMPRESSION_NONE,
            )
        })?;
        let mut opened = Self { otf2, archive, definitions: null_mut(), attributes: null_mut() };
        let [mut major, mut minor, mut fix] = [0; 3];
        call!(opened.Archive_GetVersion(archive, &mut major, &mut minor, &mut fix))?;
        ensure!(major == 3, "this libotf2 is {major}.{minor}.{fix}, and gputap needs release 3");
        call!(opened.Archive_SetFlushCallbacks(archive, &FLUSH, null_mut()))?;
        call!(opened.Archive_SetMemoryCallbacks(archive, &MEMORY, null_mut()))?;
        call!(opened.Archive_SetSerialCollectiveCallbacks(archive))?;
        call!(opened.Archive_OpenEvtFiles(archive))?;
        call!(opened.Archive_OpenDefFiles(archive))?;
        // SAFETY: the archive is open.
        (opened.definitions, opened.attributes) = unsafe {
            (Self::handle((otf2.Archive_GetGlobalDefWriter)(archive))?, Self::handle((otf2.AttributeList_New)())?)
        };
        Ok(opened)
    }

    pub(super) fn define_string(&self, id: u32, text: &str) -> Result<()> {
        let text = CString::new(text[..text.floor_char_boundary(MAX_STRING_BYTES)].replace('\0', "?"))?;
        call!(self.GlobalDefWriter_WriteString(self.definitions, id, text.as_ptr()))
    }

    /// Defines the one attribute that events have, whose values are strings.
    pub(super) fn define_attribute(&self, name: u32) -> Result<()> {
        call!(self.GlobalDefWriter_WriteAttribute(self.definitions, 0, name, name, TYPE_STRING))
    }

    /// `empty` is the reference of the empty string.
    pub(super) fn define_region(&self, id: u32, name: u32, empty: u32) -> Result<()> {
        call!(self.GlobalDefWriter_WriteRegion(
            self.definitions,
            id,
            name,
            name,
            empty,
            REGION_ROLE_FUNCTION,
            PARADIGM_USER,
            0,
            empty,
            0,
            0
        ))
    }

    pub(super) fn define_node(&self, id: u32, name: u32, class: u32, parent: Option<u32>) -> Result<()> {
        call!(self.GlobalDefWriter_WriteSystemTreeNode(self.definitions, id, name, class, parent.unwrap_or(UNDEFINED)))
    }

    /// Makes a node a GPU, and defines the group of the locations that a process has on it.
    pub(super) fn define_gpu(&self, group: u32, name: u32, node: u32, process: u32) -> Result<()> {
        call!(self.GlobalDefWriter_WriteSystemTreeNodeDomain(self.definitions, node, DOMAIN_ACCELERATOR_DEVICE))?;
        call!(self.GlobalDefWriter_WriteLocationGroup(
            self.definitions,
            group,
            name,
            LOCATION_GROUP_ACCELERATOR,
            node,
            process
        ))
    }

    pub(super) fn define_process(&self, id: u32, name: u32, node: u32) -> Result<()> {
        call!(self.GlobalDefWriter_WriteLocationGroup(
            self.definitions,
            id,
            name,
            LOCATION_GROUP_PROCESS,
            node,
            UNDEFINED
        ))
    }

    fn events(&self, location: u64) -> Result<Handle> {
        // SAFETY: the archive is open. It keeps one writer for each location.
        Self::handle(unsafe { (self.otf2.Archive_GetEvtWriter)(self.archive, location) })
    }

    pub(super) fn enter(&self, location: u64, time_ns: u64, region: u32, attribute: u32) -> Result<()> {
        let events = self.events(location)?;
        call!(self.AttributeList_AddStringRef(self.attributes, 0, attribute))?;
        call!(self.EvtWriter_Enter(events, self.attributes, time_ns, region))
    }

    pub(super) fn leave(&self, location: u64, time_ns: u64, region: u32) -> Result<()> {
        let events = self.events(location)?;
        call!(self.EvtWriter_Leave(events, null_mut(), time_ns, region))
    }

    /// Closes a location's files and defines it.
    pub(super) fn finish_location(&self, id: u64, name: u32, is_on_gpu: bool, count: u64, group: u32) -> Result<()> {
        // SAFETY: the archive is open. Readers want a file of local definitions, even an empty one.
        let (events, local) =
            (self.events(id)?, Self::handle(unsafe { (self.otf2.Archive_GetDefWriter)(self.archive, id) })?);
        call!(self.Archive_CloseEvtWriter(self.archive, events))?;
        call!(self.Archive_CloseDefWriter(self.archive, local))?;
        call!(self.GlobalDefWriter_WriteLocation(
            self.definitions,
            id,
            name,
            if is_on_gpu { LOCATION_ACCELERATOR_STREAM } else { LOCATION_CPU_THREAD },
            count,
            group
        ))
    }

    pub(super) fn close(self, first_ns: u64, last_ns: u64) -> Result<()> {
        call!(self.GlobalDefWriter_WriteClockProperties(
            self.definitions,
            1_000_000_000,
            first_ns,
            last_ns - first_ns,
            u64::MAX
        ))?;
        call!(self.AttributeList_Delete(self.attributes))?;
        call!(self.Archive_CloseEvtFiles(self.archive))?;
        call!(self.Archive_CloseDefFiles(self.archive))?;
        call!(self.Archive_Close(self.archive))
    }
}

//! Reads the calling thread's own Python frames. They cannot change while the thread is in a launch, so this needs no
//! GIL, and it calls nothing that touches a reference count.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use gputap_ring::record::NONE;
use gputap_ring::{FrameLayout, prefetch_bytes};

use super::memory::read;
use crate::python::abi::global_function;
use crate::sys::AtomicFn;

// These places are the same in every supported release.
pub(super) const OBJECT_TYPE: usize = 8;
const TYPE_NAME: usize = 24;
const TYPE_DEALLOC: usize = 48;
const CELL_VALUE: usize = 16;
const STRING_LENGTH: usize = 16;
const STRING_STATE: usize = 32;
/// From 3.14, a frame's references have flags in their lowest bits.
const REFERENCE_TAG: usize = 3;
/// A frame whose owner has this number or a higher one is the interpreter's own, and runs no code of the job's.
const OWNED_BY_INTERPRETER: u8 = 3;
const MAX_TEXT_CHARACTERS: usize = 400;
const MAX_LOCALS: usize = 32;

/// How a frame says which instruction it is at.
#[derive(Clone, Copy)]
enum Position {
    /// A 32-bit index at `at`, in units of so many bytes.
    Index { at: usize, unit: c_int },
    /// A pointer at `at`, into the instructions that begin at `instructions` in the code object.
    Pointer { at: usize, instructions: usize },
}

/// Offsets in bytes.
struct Layout {
    /// From the thread's state to its innermost frame, through a second struct in 3.11 and 3.12.
    innermost: (usize, Option<usize>),
    previous: usize,
    code: usize,
    position: Position,
    locals: usize,
    owner: Option<usize>,
    /// In a code object. The function's name follows it.
    file: usize,
    /// In a code object, as are the next two.
    local_count: usize,
    first_line: usize,
    line_table: usize,
    /// The size of a string's header, with only ASCII and with other characters.
    string_headers: [usize; 2],
}

impl Layout {
    fn of(minor: u32) -> Option<Self> {
        let old = |at, unit, locals| Self {
            innermost: (24, None),
            previous: 24,
            code: 32,
            position: Position::Index { at, unit },
            locals,
            owner: None,
            file: 104,
            local_count: 28,
            first_line: 40,
            line_table: 120,
            string_headers: [48, 72],
        };
        let new = |inner, previous, code, instructions| Self {
            innermost: (56, Some(inner)),
            previous,
            code,
            position: Position::Pointer { at: 56, instructions },
            locals: 72,
            owner: Some(70),
            file: 112,
            local_count: 80,
            first_line: 68,
            line_table: 136,
            string_headers: [40, 56],
        };
        match minor {
            9 => Some(old(104, 1, 360)),
            10 => Some(old(96, 2, 352)),
            11 => Some(Self { owner: None, first_line: 72, string_headers: [48, 72], ..new(8, 48, 32, 184) }),
            12 => Some(new(0, 8, 0, 192)),
            13 => Self::published([23, 29, 35]),
            14 => Self::published([26, 32, 40]),
            15 => Self::published([26, 40, 48]),
            _ => None,
        }
    }

    /// From 3.13 the runtime begins with `_Py_DebugOffsets`. The arguments are the indices of three of its words:
    /// `thread_state.current_frame`, `interpreter_frame.previous` and `code_object.filename`.
    fn published([thread, frame, code]: [usize; 3]) -> Option<Self> {
        // SAFETY: the symbol is a struct of many kilobytes, which begins with these words.
        unsafe {
            let runtime: usize = global_function(c"_PyRuntime")?;
            let word = |index: usize| read::<usize>(runtime + 8 * index);
            let is_free_threaded = word(2) != 0;
            (read::<[u8; 8]>(runtime) == *b"xdebugpy" && !is_free_threaded && word(code) == 112).then(|| Self {
                innermost: (word(thread), None),
                previous: word(frame),
                code: word(frame + 1),
                position: Position::Pointer { at: word(frame + 2), instructions: word(code + 8) },
                locals: word(frame + 3),
                owner: Some(word(frame + 4)),
                file: word(code),
                local_count: 80,
                first_line: word(code + 4),
                line_table: word(code + 3),
                string_headers: [40, 56],
            })
        }
    }
}

/// A frame of the calling thread. It is valid until the launch returns.
#[derive(Clone, Copy)]
pub(super) struct Frame(usize);

impl Frame {
    /// From 3.11 a frame's callers lie just below it, so they can be fetched side by side and not one after another.
    #[inline]
    pub(super) fn prefetch_callers(self) {
        const BYTES: usize = 2048;
        prefetch_bytes(self.0.wrapping_sub(BYTES), BYTES);
    }
}

/// Where a frame is in the source.
pub(super) struct Location {
    pub(super) file: String,
    pub(super) line: i32,
    pub(super) function: String,
}

/// A CPython whose layout is known.
pub(super) struct Interpreter {
    minor: u32,
    layout: Layout,
    code_type: usize,
    cell_type: usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
    line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
}

impl Interpreter {
    /// `None` in a process that has no CPython. The error is the version of one whose layout is unknown.
    pub(super) fn find() -> Result<Option<Self>, String> {
        // SAFETY: these are the symbols' types in CPython's headers, and the version is a static string.
        unsafe {
            let Some(version) = global_function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion") else {
                return Ok(None);
            };
            let text = CStr::from_ptr(version()).to_string_lossy();
            let version = text.split(['(', '|']).next().unwrap_or_default().trim();
            let find = || {
                // Layouts still change between the previews of a release, whose last number has letters in it.
                let numbers = version.split(' ').next()?.trim_end_matches('+').split('.').map(|it| it.parse().ok());
                let [3, minor, _] = numbers.collect::<Option<Vec<u32>>>()?[..] else { return None };
                let code_type: usize = global_function(c"PyCode_Type")?;
                // In free-threaded and some debug builds, objects have a longer header, and another pointer is here.
                let has_usual_header = read::<[u8; 5]>(read(code_type + TYPE_NAME)) == *b"code\0";
                Some(Self {
                    minor,
                    layout: Layout::of(minor).filter(|_| has_usual_header)?,
                    code_type,
                    cell_type: global_function(c"PyCell_Type")?,
                    is_initialized: global_function(c"Py_IsInitialized")?,
                    thread_state: global_function(c"PyGILState_GetThisThreadState")?,
                    line_at: global_function(c"PyCode_Addr2Line")?,
                })
            };
            let interpreter = find().ok_or(version)?;
            notice_freed_code(interpreter.code_type);
            Ok(Some(interpreter))
        }
    }

    /// The calling thread's frames, from the innermost.
    #[inline]
    pub(super) fn frames(&self) -> impl Iterator<Item = Frame> {
        let (first, second) = self.layout.innermost;
        let thread = self.own_state();
        // SAFETY: a thread's state lives as long as the interpreter.
        let innermost = unsafe {
            let inner = if thread == 0 { 0 } else { read(thread + first) };
            second.filter(|_| inner != 0).map_or(inner, |second| read(inner + second))
        };
        let frame = |address: usize| (address != 0).then_some(Frame(address));
        // SAFETY: a frame's callers live at least as long as the frame.
        std::iter::successors(frame(innermost), move |inner| frame(unsafe { read(inner.0 + self.layout.previous) }))
    }

    /// The address of the calling thread's state, or 0 if it has run no Python.
    #[inline]
    pub(super) fn own_state(&self) -> usize {
        // SAFETY: both functions may be called without the GIL.
        unsafe { if (self.is_initialized)() == 0 { 0 } else { (self.thread_state)() } }
    }

    /// What gputap needs to read frames from outside.
    pub(super) fn frame_layout(&self) -> FrameLayout {
        let layout = &self.layout;
        let (position, instructions) = match layout.position {
            Position::Index { at, .. } => (at, 0),
            Position::Pointer { at, instructions } => (at, instructions),
        };
        FrameLayout {
            code_type: self.code_type as u64,
            minor: self.minor,
            innermost: layout.innermost.0 as u32,
            inner: layout.innermost.1.map_or(NONE, |at| at as u32),
            previous: layout.previous as u32,
            code: layout.code as u32,
            position: position as u32,
            owner: layout.owner.map_or(NONE, |at| at as u32),
            instructions: instructions as u32,
            file: layout.file as u32,
            first_line: layout.first_line as u32,
            line_table: layout.line_table as u32,
            string_headers: layout.string_headers.map(|bytes| bytes as u16),
        }
    }

    /// The address of a frame's code object.
    #[inline]
    pub(super) fn code(&self, frame: Frame) -> usize {
        // SAFETY: the frame is alive.
        unsafe { read::<usize>(frame.0 + self.layout.code) & !REFERENCE_TAG }
    }

    /// A number that tells a frame's instruction from all others, until [`code_epoch`] changes.
    #[inline]
    pub(super) fn instruction(&self, frame: Frame) -> u64 {
        // SAFETY: the frame is alive.
        unsafe {
            match self.layout.position {
                Position::Index { at, .. } => self.code(frame) as u64 ^ u64::from(read::<u32>(frame.0 + at)) << 44,
                Position::Pointer { at, .. } => read(frame.0 + at),
            }
        }
    }

    /// `None` for the interpreter's own frames.
    fn job_code(&self, frame: Frame) -> Option<usize> {
        // SAFETY: the frame is alive, and holds a reference to its code.
        unsafe {
            let is_own = self.layout.owner.is_some_and(|owner| read::<u8>(frame.0 + owner) >= OWNED_BY_INTERPRETER);
            Some(self.code(frame))
                .filter(|&code| !is_own && code != 0 && read::<usize>(code + OBJECT_TYPE) == self.code_type)
        }
    }

    /// The address of a local variable's value, or 0.
    #[inline]
    pub(super) fn local(&self, frame: Frame, index: usize) -> usize {
        // SAFETY: callers know that the frame has this variable, and the frame holds a reference to the value.
        unsafe {
            let value = read::<usize>(frame.0 + self.layout.locals + 8 * index) & !REFERENCE_TAG;
            if value != 0 && read::<usize>(value + OBJECT_TYPE) == self.cell_type {
                read(value + CELL_VALUE)
            } else {
                value
            }
        }
    }

    /// The addresses of the values of a frame's first local variables.
    #[inline]
    pub(super) fn locals(&self, frame: Frame) -> impl Iterator<Item = usize> {
        // SAFETY: it is a code object.
        let count = self.job_code(frame).map_or(0, |code| unsafe { read::<u32>(code + self.layout.local_count) });
        (0..MAX_LOCALS.min(count as usize)).map(move |index| self.local(frame, index)).filter(|&value| value != 0)
    }

    /// Reads a frame's place, and has [`code_epoch`] change when its code is freed.
    pub(super) fn location(&self, frame: Frame) -> Option<Location> {
        let code = self.job_code(frame)?;
        let (word, bit) = watch_bit(code);
        word.fetch_or(bit, Relaxed);
        // SAFETY: the code is alive and immutable. Looking up a line allocates nothing, so CPython's own handler of
        // fatal signals does it too.
        unsafe {
            let offset = match self.layout.position {
                Position::Index { at, unit } => read::<c_int>(frame.0 + at) * unit,
                Position::Pointer { at, instructions } => {
                    read::<usize>(frame.0 + at).wrapping_sub(code + instructions) as c_int
                }
            };
            Some(Location {
                file: self.text(read(code + self.layout.file)),
                line: (self.line_at)(code, offset).max(0),
                function: self.text(read(code + self.layout.file + 8)),
            })
        }
    }

    /// # Safety
    /// `string` is a live `str`.
    unsafe fn text(&self, string: usize) -> String {
        // SAFETY: the caller's promise. A compact string's characters follow its header.
        unsafe {
            let (length, state) = (read::<usize>(string + STRING_LENGTH), read::<u8>(string + STRING_STATE));
            let (width, is_compact, is_ascii) = (usize::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
            if !is_compact {
                return "?".into();
            }
            let characters = string + self.layout.string_headers[usize::from(!is_ascii)];
            let number = |index| match width {
                1 => read::<u8>(characters + index).into(),
                2 => read::<u16>(characters + 2 * index).into(),
                _ => read::<u32>(characters + 4 * index),
            };
            let character = |index| char::from_u32(number(index)).filter(|it| !it.is_control()).unwrap_or('\u{fffd}');
            (length.saturating_sub(MAX_TEXT_CHARACTERS)..length).map(character).collect()
        }
    }
}

/// A bit for each code object that a remembered stack may refer to. Code objects may share a bit.
static WATCHED: [AtomicU64; 2048] = [const { AtomicU64::new(0) }; _];
static CODE_EPOCH: AtomicU64 = AtomicU64::new(0);

fn watch_bit(code: usize) -> (&'static AtomicU64, u64) {
    let index = code.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    (&WATCHED[index / 64 % WATCHED.len()], 1 << (index % 64))
}

/// Changes when a code object that [`Interpreter::location`] has read is freed. Its address may then mean other code.
#[inline]
pub(super) fn code_epoch() -> u64 {
    CODE_EPOCH.load(Acquire)
}

/// Puts a function before the destructor of code objects. CPython's own ways to be told need the GIL.
unsafe fn notice_freed_code(code_type: usize) {
    type Destructor = unsafe extern "C-unwind" fn(usize);
    static ORIGINAL: AtomicFn<Destructor> = AtomicFn::none();
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    unsafe extern "C-unwind" fn destroy(code: usize) {
        let (word, bit) = watch_bit(code);
        if word.load(Relaxed) & bit != 0 {
            // In this order, a reader that has seen the new epoch loses none of its bits.
            WATCHED.iter().for_each(|word| word.store(0, Relaxed));
            CODE_EPOCH.fetch_add(1, Release);
        }
        if let Some(original) = ORIGINAL.get() {
            // SAFETY: this is the call that CPython meant to make.
            unsafe { original(code) };
        }
    }
    if !IS_INSTALLED.swap(true, Relaxed) {
        // SAFETY: a static type is writable, the slot is one aligned word, and this library is never unloaded.
        unsafe {
            ORIGINAL.set(read(code_type + TYPE_DEALLOC));
            AtomicU64::from_ptr((code_type + TYPE_DEALLOC) as *mut u64).store(destroy as *const () as u64, Release);
        }
    }
}

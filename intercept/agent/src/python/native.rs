//! The module `_gputap.native`: what the package in the job's interpreter can ask of the interceptor.
//!
//! `_gputap/native.pyi` declares the same functions. Each takes a text and a number, or only numbers, and returns a number.
//! While nothing is being recorded, each does nothing and returns 0.

use std::ffi::{CStr, c_char, c_longlong};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;

use gputap_ring::RankProspect;
use gputap_ring::record::StepRule;

use super::abi::{MethodDef, Object, TAKES_A_TUPLE};
use super::steps;
use crate::cuda::rest;
use crate::guard::guard;
use crate::name::Name;
use crate::thread::{self, Thread};

struct Arguments<'a> {
    /// The first of `numbers`.
    number: i64,
    numbers: [i64; 6],
    text: &'a [u8],
}

macro_rules! functions {
    ($($name:literal => $body:expr,)*) => {
        pub(super) static FUNCTIONS: &[MethodDef] = &[$({
            unsafe extern "C" fn function(_: Object, arguments: Object) -> Object {
                // SAFETY: CPython calls this with its lock held, and with a tuple.
                unsafe { call(arguments, $body) }
            }
            MethodDef { name: $name.as_ptr(), function, flags: TAKES_A_TUPLE, documentation: null() }
        },)* MethodDef {
            name: c"on_collection".as_ptr(),
            function: on_collection,
            flags: TAKES_A_TUPLE,
            documentation: null(),
        }];
    };
}

functions! {
    c"now" => |thread, _| thread.session.now() as i64,
    c"autograd_nodes" => |thread, _| thread.session.python.autograd_nodes().unwrap_or(0) as i64,
    c"wants_steps" => |thread, _| i64::from(thread.session.settings.framework_steps),
    c"poll_after_next_launch" => |thread, _| thread.session.python.poll_after_next_launch(),
    c"notice" => notice,
    c"begin_step" => |thread, _| steps::begin(thread),
    c"begin_step_at_forward" => |thread, _| steps::begin_at_forward(thread),
    c"end_step" => end_step,
    c"end_token" => |thread, _| steps::end(thread, StepRule::Token, thread.session.now()),
    c"suspend_step" => |thread, _| steps::suspend(thread, thread.session.now()),
    c"start_span" => |thread, name| thread.start_span(Name::default(), Name::new(name.text)) as i64,
    c"end_span" => |thread, span| thread.end_span(span.number as u64),
    c"follow_xla_module" => |thread, module| thread.session.python.xla.follow(module.text, module.number as u32),
    c"set_rank" => set_rank,
    c"expect_rank" => expect_rank,
    c"lacks_framework" => |thread, _| thread.session.rank_sources.lacks_framework(thread.session.control()),
    c"stop_waiting_for_rank" => |thread, _| thread.session.control().rank().set_prospect(RankProspect::Settled),
    c"wants_call_sites" => |thread, _| i64::from(thread.session.settings.call_sites),
    c"switch_call_sites" => |thread, on| thread.session.call_sites.is_switched_off.store(on.number == 0, Relaxed),
    c"follow_pytorch" => follow_pytorch,
    c"follow_module_calls" => |thread, code| thread.session.call_sites.follow_module_calls(code.number as usize),
    c"take_request_for_names" => |thread, _| i64::from(thread.session.call_sites.take_request_for_names()),
    c"name_module" => |thread, it| thread.session.call_sites.name_module(it.number as usize, it.text),
    c"forget_module" => |thread, it| thread.session.call_sites.name_module(it.number as usize, b""),
    c"wants_host_samples" => |thread, _| i64::from(thread.session.settings.host_samples),
    c"switch_host_samples" => |thread, on| thread.switch_host_samples(on.number != 0),
    c"sample_this_thread" => |thread, _| thread.describe_python_thread(),
    c"begin_activity" => |thread, activity| thread.begin_activity(activity.number as u64),
    c"end_activity" => |thread, activity| thread.end_activity(activity.number as u64),
    c"follow_allocator" => |thread, _| thread.session.python.has_allocator.store(true, Relaxed),
    c"allocator_falls_due" => |thread, _| i64::from(thread.session.allocator_falls_due(thread.step())),
    c"take_request_for_allocator" => |thread, _| i64::from(thread.session.take_request_for_allocator()),
    c"write_allocator_state" => |thread, state| thread.write_allocator_state(state.numbers),
    c"tells_of_graphs" => |_, _| rest::is_told_of_graphs(),
    c"keep_cupti" => |_, _| rest::keep_cupti(),
    c"needs_launches" => |thread, _| thread.session.sampling.iter().for_each(|it| it.needs_launches.store(true, Relaxed)),
    c"interpreter_shuts_down" => |thread, _| thread.session.call_sites.interpreter_shuts_down(),
}

/// What a function returns to Python.
trait Answer {
    fn number(self) -> i64;
}

impl Answer for () {
    fn number(self) -> i64 {
        0
    }
}

impl Answer for i64 {
    fn number(self) -> i64 {
        self
    }
}

/// # Safety
/// The caller has the interpreter's lock, and `arguments` is a tuple.
unsafe fn call<A: Answer>(arguments: Object, body: impl FnOnce(&mut Thread, Arguments<'_>) -> A) -> Object {
    let Some(api) = super::api() else { return null_mut() };
    let mut numbers: [c_longlong; 6] = [0; _];
    let [a, b, c, d, e, f] = numbers.each_mut().map(std::ptr::from_mut);
    let mut text: *const c_char = c"".as_ptr();
    // The callback of a weak reference gets that reference too.
    let mut unused: Object = null_mut();
    // SAFETY: each format fits its places, and the text lives as long as the tuple.
    let text = unsafe {
        if (api.parse_arguments)(arguments, c"|LLLLLL".as_ptr(), a, b, c, d, e, f) == 0 {
            (api.clear_error)();
            if (api.parse_arguments)(arguments, c"s|L".as_ptr(), &raw mut text, a) == 0 {
                (api.clear_error)();
                if (api.parse_arguments)(arguments, c"LO".as_ptr(), a, &raw mut unused) == 0 {
                    return null_mut();
                }
            }
        }
        CStr::from_ptr(text).to_bytes()
    };
    // A forked worker inherits the hooks, which are no reason for it to connect.
    let answer = crate::session::existing().and_then(|_| {
        thread::with(None, |thread| body(thread, Arguments { number: numbers[0], numbers, text }).number())
    });
    // SAFETY: the caller's promise.
    unsafe { (api.new_integer)(answer.unwrap_or(0)) }
}

/// An entry of `gc.callbacks`. It runs no Python, so a signal's exception cannot get lost in it.
unsafe extern "C" fn on_collection(_: Object, arguments: Object) -> Object {
    let Some(api) = super::api() else { return null_mut() };
    let (mut phase, mut details): (*const c_char, Object) = (null(), null_mut());
    // SAFETY: CPython calls this with its lock held, and with a tuple. The format fits its places.
    unsafe {
        if (api.parse_arguments)(arguments, c"sO".as_ptr(), &raw mut phase, &raw mut details) == 0 {
            return null_mut();
        }
        let begins = CStr::from_ptr(phase) == c"start";
        if let Some(session) = crate::session::existing().filter(|session| !session.control().is_closed()) {
            guard(|| if begins { session.collection_begins() } else { session.collection_ends() });
        }
        (api.new_integer)(0)
    }
}

fn notice(thread: &mut Thread, message: Arguments<'_>) {
    thread.emitter.notice(&String::from_utf8_lossy(message.text));
}

/// The number is the address of the metaclass of tensors.
fn follow_pytorch(thread: &mut Thread, metaclass: Arguments<'_>) -> i64 {
    thread.session.call_sites.follow_pytorch(metaclass.number as usize, &mut thread.emitter).into()
}

/// The number is the tick of the step's end, or 0 for now.
fn end_step(thread: &mut Thread, time: Arguments<'_>) {
    let end = if time.number == 0 { thread.session.now() } else { time.number as u64 };
    steps::end(thread, StepRule::Optimizer, end);
}

fn set_rank(thread: &mut Thread, rank: Arguments<'_>) {
    if let Ok(rank) = u32::try_from(rank.number) {
        thread.session.control().rank().tell(rank);
    }
}

/// The number is a guess at the rank, or negative for none.
fn expect_rank(thread: &mut Thread, guess: Arguments<'_>) {
    let state = thread.session.control().rank();
    if let Ok(guess) = u32::try_from(guess.number) {
        state.set_guess(guess);
    }
    if state.prospect() == RankProspect::Possible {
        state.set_prospect(RankProspect::Likely);
    }
}

// A job that does what its arguments say, in order, on the stand-in for CUPTI or for rocprofiler-sdk. A word is VERB or VERB=VALUE; `{` and `}` enclose the words
// of `repeat`, `until-interrupted`, `threads`, `fork` and `daemon`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "standin.h"

// CUPTI's names outlive the launch.
static char* kept(const char* text, uint64_t serial) {
  char* name;
  return asprintf(&name, "%s%lu", text, serial) < 0 ? NULL : name;
}

static volatile sig_atomic_t interrupted;
static void interrupt(int number) { interrupted = 1; }
static void count_signal(int number) { dprintf(1, "signal %d\n", number); }
static void exit_at_once(int number) { _exit(number); }

// The child shares the parent's memory.
static void exit_in_vfork(void) {
  pid_t child = vfork();
  if (!child) _exit(0);
  waitpid(child, NULL, 0);
}

static void stay_on_this_core(void) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

// Fills the mapping of the ring with noise, as a stray pointer would.
static void scribble(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  for (char line[512]; fgets(line, sizeof line, maps);) {
    unsigned *start, *end;
    if (strstr(line, "gputap-ring") && sscanf(line, "%p-%p", (void**)&start, (void**)&end) == 2)
      for (unsigned* word = start + 4; word < end; word++) *word = rand() % 3 ? rand() & 0x070307 : 0;
  }
}

// Operations get their kernels when no group is open, after a copy that is not theirs.
static int launches = 1, is_capturing;
static enum standin_manner next_manner;
static void nccl(const char* function, uint64_t number, int opens, int is_operation) {
  static int groups, due;
  standin_enter_nccl(function, number);
  groups += opens, due += is_operation;
  for (int i = 0; due && !groups && i < launches; i++)
    if (is_capturing) standin_call("cudaLaunchKernel", "cuLaunchKernel");
    else standin_copy(8), standin_launch("ncclDevKernel", next_manner), next_manner = PLAIN;
  if (!groups) due = 0;
  standin_leave_nccl(function, number);
}

// While this is not 0, it is the thread's monotonic clock, and only `work` moves it.
static __thread uint64_t simulated_ns;
int clock_gettime(clockid_t clock, struct timespec* time) {
  static int (*real)(clockid_t, struct timespec*);
  if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
  if (clock != CLOCK_MONOTONIC || !simulated_ns) return real(clock, time);
  *time = (struct timespec){simulated_ns / 1000000000, simulated_ns % 1000000000};
  return 0;
}

// It takes so many microseconds, give or take 1%, and `tracing_us` more while it is traced.
static long tracing_us;
static void work(long us) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  simulated_ns = now.tv_sec * 1000000000ull + now.tv_nsec + us * (990 + rand() % 21) + 1000 * tracing_us * standin_is_traced();
}

static char** after_block(char** word) {
  for (int depth = 0; (depth += !strcmp(*word, "{") - !strcmp(*word, "}"));) word++;
  return word;
}

static void* perform(void* words) {
  static uint64_t span, serial, offset;
  static const char* function;
  static void* library;
  for (char** word = words; *word && strcmp(*word, "}"); word++) {
    size_t length = strcspn(*word, "=");
    const char* text = *word + length + ((*word)[length] == '=');
    long number = atol(text);
    char numbered[256];
#define IS(verb) (length == sizeof verb - 1 && !memcmp(*word, verb, length))
    if (IS("push")) standin_push(text);
    else if (IS("pop")) standin_pop();
    else if (IS("push-numbered")) snprintf(numbered, sizeof numbered, "%s%lu", text, serial++), standin_push(numbered);
    else if (IS("mark")) standin_mark(text);
    else if (IS("start")) span = standin_start(text);
    else if (IS("end")) standin_end(span);
    else if (IS("cuda") || IS("hip")) standin_start_gpu();
    else if (IS("kernel")) standin_launch(text, PLAIN);
    else if (IS("kernel-numbered")) standin_launch(kept(text, serial++), PLAIN);
    else if (IS("entry")) standin_entry = number;
    else if (IS("collective")) standin_call(text, NULL);
    else if (IS("join")) nccl("ncclCommInitRankConfig", number, 0, 0);
    else if (IS("split")) nccl("ncclCommSplit", number, 0, 0);
    else if (IS("all-reduce")) nccl("ncclAllReduce", number, 0, 1);
    else if (IS("send")) nccl("ncclSend", number, 0, 1);
    else if (IS("recv")) nccl("ncclRecv", number, 0, 1);
    else if (IS("group")) nccl("ncclGroupStart", 0, 1, 0);
    else if (IS("group-end")) nccl("ncclGroupEnd", 0, -1, 0);
    else if (IS("launches")) launches = number;
    else if (IS("stick")) next_manner = STUCK;
    else if (IS("node")) standin_node = text;
    else if (IS("begin-capture")) is_capturing = 1, standin_call("cudaStreamBeginCapture", "cuStreamBeginCapture_v2");
    else if (IS("end-capture")) is_capturing = 0, standin_call("cudaStreamEndCapture", "cuStreamEndCapture");
    else if (IS("vary")) standin_duration = 1 + (uint64_t)rand() % (1ull << rand() % number);
    else if (IS("seed")) srand(number);
    else if (IS("stuck")) standin_launch(text, STUCK);
    else if (IS("early")) standin_launch(text, EARLY);
    else if (IS("unannounced")) standin_launch(text, UNANNOUNCED);
    else if (IS("graph")) standin_launch_graph(number);
    else if (IS("capture")) standin_capture_graph(number);
    else if (IS("module")) standin_load_module(text);
    else if (IS("function")) function = text, offset = 0;
    else if (IS("at")) offset = number;
    else if (IS("samples")) standin_sample(function, offset, number), offset += 16;
    else if (IS("tensor")) standin_tensor_percent = number;
    else if (IS("until-interrupted")) for (signal(SIGINT, interrupt); !interrupted;) perform(word + 2);
    else if (IS("copy")) standin_copy(number);
    else if (IS("memset")) standin_memset(number);
    else if (IS("allocate")) standin_allocate_and_free(number);
    else if (IS("synchronize")) standin_call("cudaDeviceSynchronize", "cuCtxSynchronize");
    else if (IS("profiler-start")) standin_call("cudaProfilerStart", "cuProfilerStart");
    else if (IS("profiler-stop")) standin_call("cudaProfilerStop", "cuProfilerStop");
    else if (IS("stream")) standin_stream = *text ? number : (standin_stream + 1) % 100;
    else if (IS("duration")) standin_duration = number;
    else if (IS("correlation")) standin_correlation = number;
    else if (IS("drop")) standin_drop(number);
    else if (IS("another-tool")) dprintf(1, "%s", standin_another_tool(*text != '0') ? "" : "refused\n");
    else if (IS("library")) library = dlopen(text, RTLD_NOW);
    else if (IS("call")) ((void (*)(void))dlsym(library, text))();
    else if (IS("await-tool")) do usleep(50000); while (!standin_is_traced());
    else if (IS("sleep")) usleep(number * 1000);
    else if (IS("work")) work(number);
    else if (IS("tracing-costs")) tracing_us = number;
    else if (IS("real-clock")) simulated_ns = 0;
    else if (IS("spin")) for (time_t until = time(NULL) + number / 1000 + 1; time(NULL) < until;) continue;
    else if (IS("one-core")) stay_on_this_core();
    else if (IS("nice")) setpriority(PRIO_PROCESS, 0, number);
    else if (IS("say")) dprintf(1, "%s\n", text);
    else if (IS("listen")) for (char byte = 0; byte != '\n' && read(0, &byte, 1);) continue;
    else if (IS("trap")) signal(number, count_signal);
    else if (IS("raise")) raise(number);
    else if (IS("exit")) exit(number);
    else if (IS("_exit")) _exit(number);
    else if (IS("_Exit")) ((void (*)(int))dlsym(RTLD_DEFAULT, "_Exit"))(number);
    else if (IS("_exit-on")) signal(number, exit_at_once);
    else if (IS("vfork")) exit_in_vfork();
    else if (IS("exec")) execv("/proc/self/exe", word);
    else if (IS("scribble")) scribble();
    else if (IS("repeat")) for (long i = 0; i < number; i++) perform(word + 2);
    else if (IS("threads")) {
      pthread_t threads[number];
      for (long i = 0; i < number; i++) pthread_create(&threads[i], NULL, perform, word + 2);
      for (long i = 0; i < number; i++) pthread_join(threads[i], NULL);
    } else if (IS("fork") || IS("daemon")) {
      pid_t child = fork();
      int status = 0;
      if (!child) perform(word + 2), exit(0);
      if (IS("fork") && (waitpid(child, &status, 0) != child || status)) exit(98);
    } else if (IS("{")) word = after_block(word);
    else fprintf(stderr, "no such verb: %s\n", *word), exit(99);
  }
  return NULL;
}

int main(int count, char** arguments) {
  // Where Yama is on, a gputap that is not its parent may attach too.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  standin_start_process();
  perform(arguments + 1);
}

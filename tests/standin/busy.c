// busy MAIN OTHER...: a process that is hard to attach to. Each word is the endless work of one thread, the first that of
// the main thread. It says `ready`, and aborts if a call fails or a value changes. SIGINT ends it with status 0.
#define _GNU_SOURCE
#include <stdio.h>
#include <unistd.h>

#if defined PLUGIN
// The loader's lock is held while this runs and waits.
__attribute__((constructor)) static void load(void) {
  for (volatile int i = 0; i < 100000; i++) continue;
  usleep(300);
}
#elif defined IDLE
int main(void) { return dprintf(1, "ready\n"), pause(); }
#else
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>

#include "standin.h"

#define CHECK(holds) ((holds) ? 0 : (perror(#holds), abort(), 0))
static int pipe_ends[2];

static double now(void) {
  struct timespec time;
  return clock_gettime(CLOCK_MONOTONIC, &time), time.tv_sec + time.tv_nsec / 1e9;
}

static void allocate(void) {
  void* blocks[64] = {0};
  for (unsigned i = 0;; i++) free(blocks[i % 64]), CHECK(blocks[i % 64] = malloc(2000 + i * 7919 % 300000));
}

static void load(void) {
  for (void* library;;) CHECK(library = dlopen("libplugin.so", RTLD_NOW)), CHECK(!dlclose(library));
}

static void wait_in_epoll(void) {
  for (int set = epoll_create1(0);;) CHECK(epoll_wait(set, &(struct epoll_event){0}, 1, 20) == 0);
}

static void wait_in_epoll_and_retry(void) {
  for (int set = epoll_create1(0);;) CHECK(epoll_wait(set, &(struct epoll_event){0}, 1, 20) == 0 || errno == EINTR);
}

static void wait_in_poll(void) {
  for (double start;;) start = now(), CHECK(poll(NULL, 0, 20) == 0), CHECK(now() - start >= 0.02);
}

static void wait_in_read(void) {
  for (char byte;;) CHECK(read(pipe_ends[0], &byte, 1) == 1);
}

// Were its sleep started over at each attach, it would never say this.
static void nap(void) {
  for (;;) CHECK(!nanosleep(&(struct timespec){2, 0}, NULL)), dprintf(1, "awake\n");
}

static void launch(void) {
  for (;;) standin_launch("k", PLAIN), CHECK(write(pipe_ends[1], "", 1) == 1), CHECK(!usleep(2000));
}

// It keeps values in the widest registers that it has, and watches its signal mask and signal stack.
__attribute__((target_clones("avx512f", "avx2", "default"))) static void compute(void) {
  typedef double wide __attribute__((vector_size(64)));
  static char room[1 << 16];
  stack_t stack = {.ss_sp = room, .ss_size = sizeof room};
  sigset_t mask;
  sigemptyset(&mask), sigaddset(&mask, SIGWINCH), pthread_sigmask(SIG_SETMASK, &mask, NULL), sigaltstack(&stack, NULL);
  for (volatile double one = 1;;) {
    wide sum = {0}, step = (wide){1, 2, 3, 4, 5, 6, 7, 8} * one;
    for (int i = 0; i < 1000000; i++) sum += step;
    for (int i = 0; i < 8; i++) CHECK(sum[i] == 1000000.0 * (i + 1));
    pthread_sigmask(SIG_BLOCK, NULL, &mask), CHECK(sigismember(&mask, SIGWINCH) && !sigismember(&mask, SIGTERM));
    sigaltstack(NULL, &stack), CHECK(stack.ss_sp == room);
  }
}

// It waits for a lock of its own, as it might for the allocator's.
static void deadlock(void) {
  for (pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;;) pthread_mutex_lock(&mutex);
}

static void* work(void* word) {
  static const struct { const char* word; void (*work)(void); } ALL[] = {
      {"malloc", allocate}, {"dlopen", load}, {"epoll", wait_in_epoll}, {"poll", wait_in_poll}, {"read", wait_in_read},
      {"nap", nap}, {"launch", launch}, {"compute", compute}, {"deadlock", deadlock},
      {"epoll-again", wait_in_epoll_and_retry}};
  for (int i = 0;; i++)
    if (!strcmp(word, ALL[i].word)) ALL[i].work();
  return NULL;
}

static void end(int number) { _exit(0); }

int main(int count, char** words) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  CHECK(!pipe(pipe_ends)), signal(SIGINT, end);
  for (int i = 2; i < count; i++) pthread_create(&(pthread_t){0}, NULL, work, words[i]);
  dprintf(1, "ready\n");
  work(words[1]);
}
#endif

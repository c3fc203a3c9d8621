/* timed_service THREADS WORK_US START_NS [SEED INTERVAL_US END_NS]...
 *
 * Each thread has its own stream of requests, which come whether or not it keeps up. A request
 * takes a fixed CPU time, so all the rest of its latency is waiting. Each triple is one phase.
 * At the end it writes two 32-bit numbers for each request: its phase, and its microseconds. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "spin.h"

enum { MOST_THREADS = 64, MOST_REQUESTS = 1 << 20 };

static char **phases;
static int phase_count, answered;
static long work_ns, start_ns;
static struct { int32_t phase, took_us; } *answers;

/* A thread tends to stay where it last ran, so each seed also picks the CPU that it starts on. */
static void move_to(int cpu) {
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    CPU_ZERO(&one);
    CPU_SET(cpu % CPU_COUNT(&all), &one);
    sched_setaffinity(0, sizeof one, &one);
    sched_setaffinity(0, sizeof all, &all);
}

static void answer(int phase, long due_ns) {
    struct timespec due = {due_ns / 1000000000, due_ns % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    long done_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + work_ns;
    for (long left_ns = work_ns; left_ns > 0; left_ns = done_ns - clock_ns(CLOCK_THREAD_CPUTIME_ID))
        spin_for(left_ns, 50);
    int slot = __atomic_fetch_add(&answered, 1, __ATOMIC_RELAXED);
    if (slot >= MOST_REQUESTS) exit(1);
    answers[slot].phase = phase;
    answers[slot].took_us = (clock_ns(CLOCK_MONOTONIC) - due_ns) / 1000;
}

static void *serve(void *number) {
    prctl(PR_SET_TIMERSLACK, 1);
    for (long phase = 0, from_ns = start_ns; phase < phase_count; phase++) {
        char **words = phases + 3 * phase;
        unsigned short state[3] = {0x9e37, atoi(words[0]), (long)number * 977};
        long rest_ns = atol(words[1]) * 1000 - work_ns, end_ns = atol(words[2]);
        for (int stir = 0; stir < 4; stir++) erand48(state);
        move_to(nrand48(state) >> 8);
        /* The move can make the thread wait, which no request is to pay for. */
        long moved_ns = clock_ns(CLOCK_MONOTONIC);
        long due_ns = (moved_ns > from_ns ? moved_ns : from_ns) + (work_ns + rest_ns) * erand48(state);
        for (; due_ns < end_ns; due_ns += work_ns + rest_ns * (0.5 + erand48(state)))
            answer(phase, due_ns);
        from_ns = end_ns;
    }
    return NULL;
}

int main(int count, char **arguments) {
    if (count < 7 || (count - 4) % 3 || atoi(arguments[1]) > MOST_THREADS) return 2;
    long thread_count = atoi(arguments[1]);
    work_ns = atol(arguments[2]) * 1000;
    start_ns = atol(arguments[3]);
    phases = arguments + 4;
    phase_count = (count - 4) / 3;
    answers = mmap(NULL, MOST_REQUESTS * sizeof *answers, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    pthread_t threads[MOST_THREADS];
    for (long each = 0; each < thread_count; each++)
        if (pthread_create(&threads[each], NULL, serve, (void *)each)) return 1;
    for (long each = 0; each < thread_count; each++) pthread_join(threads[each], NULL);
    return fwrite(answers, sizeof *answers, answered, stdout) != (size_t)answered;
}

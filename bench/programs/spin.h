/* Holding a CPU until a time, for the programs that run in an emulated guest. */
#include <time.h>

static long clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* Reading the clock is slow to emulate and short runs of no-ops are quick, so `turns` is as large
 * as the caller's precision allows. */
static void spin_for(long duration_ns, int turns) {
    for (long end = clock_ns(CLOCK_MONOTONIC) + duration_ns; clock_ns(CLOCK_MONOTONIC) < end;)
        for (int turn = 0; turn < turns; turn++) __asm__ volatile(".rept 22; nop; .endr");
}

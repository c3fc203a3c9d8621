/* timed_jobs PROCESSES SLEEP_US: each holds a CPU for about 2.5 ms, and then sleeps so long. */
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

int main(int count, char **arguments) {
    if (count != 3) return 2;
    int sleep_us = atoi(arguments[2]);
    for (int more = atoi(arguments[1]) - 1; more > 0 && fork(); more--) {}
    for (srand48(getpid());;) {
        spin_for(1250000 + lrand48() % 2500000, 1000);
        if (sleep_us) usleep(sleep_us);
    }
}

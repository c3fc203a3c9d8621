/* jobs PROCESSES SLEEP_US: each computes for about 2.5 ms, prints a byte, and sleeps so long. */
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **arguments) {
    if (count != 3) return 2;
    int sleep_us = atoi(arguments[2]);
    for (int more = atoi(arguments[1]) - 1; more > 0 && fork(); more--) {}
    for (unsigned long value = 1;;) {
        for (int step = 0; step < 1900000; step++) {
            value = value * 6364136223846793005UL + 1;
            __asm__ volatile("" : "+r"(value));
        }
        if (write(STDOUT_FILENO, "\n", 1) < 0) return 1;
        if (sleep_us) usleep(sleep_us);
    }
}

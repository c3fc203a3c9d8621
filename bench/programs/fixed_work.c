/* A server with a thread for each connection. A request is a number of microseconds to compute.
 *
 * They are counted on the wall clock, less any gap. So neither a slow cache nor a busy sibling
 * makes a request longer: only waiting does. */
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { GAP_NS = 20000 };

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void *serve(void *argument) {
    int connection = (int)(long)argument;
    char request[32] = {0};
    while (read(connection, request, sizeof request - 1) > 0) {
        long left_ns = atol(request) * 1000, last_ns = now_ns();
        while (left_ns > 0) {
            long step_ns = now_ns() - last_ns;
            last_ns += step_ns;
            left_ns -= step_ns < GAP_NS ? step_ns : 0;
        }
        if (write(connection, "done\r\n", 6) < 0) break;
    }
    close(connection);
    return NULL;
}

int main(int count, char **arguments) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (count != 2) return 2;
    address.sin_port = htons(atoi(arguments[1]));
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64)) return 1;
    for (pthread_t thread;;) {
        if (!pthread_create(&thread, NULL, serve, (void *)(long)accept(listener, NULL, NULL)))
            pthread_detach(thread);
    }
}

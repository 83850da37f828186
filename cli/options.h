/* Reading a command line. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

enum { EXIT_USAGE = 2, GO_ON = -1 };

/* Print a mistake in a command's line, and return EXIT_USAGE. */
__attribute__((format(printf, 2, 3))) int refuse(const char *command, const char *format, ...);

/* The same for getopt's ':' or '?'. */
int refuse_option(const char *command, int code, char **argv);

/* 64M, 64m, 64MiB, "64 MB" and 0.5G. Every unit is a power of 1,024. */
bool parse_size(const char *text, size_t *size);

struct size_text {
    char text[32];
};

/* In the largest unit that divides it. */
struct size_text format_size(size_t size);

#endif

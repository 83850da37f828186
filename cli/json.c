#include "json.h"

#include <dowel/base.h>

#include <stdio.h>

void json_begin(void)
{
    printf("{\n  \"format\": %d,\n  \"version\": \"%s\",\n", JSON_FORMAT, dowel_version());
}

/* Text from the environment need not be UTF-8, so each byte past ASCII is escaped by itself. */
void json_string(const char *text)
{
    if (!*text) {
        fputs("null", stdout);
        return;
    }
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
            printf("\\u%04x", *at);
        else
            putchar(*at);
    }
    putchar('"');
}

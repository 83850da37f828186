#ifndef CLI_JSON_H
#define CLI_JSON_H

/* Of what the commands print with --json. Members are only ever added within one. */
enum { JSON_FORMAT = 1 };

/* Print the opening brace and the members that every command has, each followed by a comma. */
void json_begin(void);

/* Print a string with its quotes; null if it is empty. */
void json_string(const char *text);

#endif

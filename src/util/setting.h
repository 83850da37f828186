/* Dowel's environment variables, read as people type them: in any letter case, and with any white
 * space around. One that is unset or blank leaves the result as it was. */
#ifndef DW_UTIL_SETTING_H
#define DW_UTIL_SETTING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether text is word, but for case, white space around it, and '_' in place of '-'. */
bool dw_setting_is(const char *text, const char *word);

/* NULL if it is unset or blank. */
const char *dw_setting_text(const char *name);

/* The rest return 0, or -EINVAL with a message that says what to use. */

int dw_setting_choice(const char *name, const char *const *words, size_t count, size_t *index);
int dw_setting_flag(const char *name, bool *flag);

/* Such as 30, 30s, 1.5m or 500ms: from 1 ms to 1,000,000 s. */
int dw_setting_time(const char *name, uint64_t *ns);

#endif

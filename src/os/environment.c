#include "os/environment.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/fork.h"
#include "util/error.h"

enum { SPARE_ENTRIES = 64 };

struct array {
    struct array *older;
    size_t capacity;
    char *entries[];
};

/* Held from an extension to its end, and guards the rest. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct array *newest;
static struct {
    bool active;
    char **original;
    size_t len; /* Of the original. */
    const char *const *settings;
    size_t count;
} extension;

/* Release: a reader that finds the array finds its entries. */
static void publish(char **entries)
{
    __atomic_store_n(&environ, entries, __ATOMIC_RELEASE);
}

static size_t length(char *const *entries)
{
    size_t len = 0;

    while (entries && entries[len])
        len++;
    return len;
}

/* A late reader of an array that is used again finds only good entries, and NULL at its end. */
static char **spare_array(size_t len)
{
    if (newest && newest->entries != environ && newest->capacity > len)
        return newest->entries;

    const size_t capacity = len + SPARE_ENTRIES;
    struct array *const made = calloc(1, sizeof(*made) + capacity * sizeof(char *));

    if (!made)
        return NULL;
    made->older = newest;
    made->capacity = capacity;
    newest = made;
    return made->entries;
}

static bool is_added(const char *entry)
{
    for (size_t i = 0; i < extension.count; i++)
        if (entry == extension.settings[i])
            return true;
    return false;
}

/* Only while the copy is in place is the original sure not to have been freed. */
static bool is_unchanged(void)
{
    if (environ != newest->entries)
        return false;
    for (size_t i = 0; i < extension.len; i++)
        if (environ[i] != extension.original[i])
            return false;
    for (size_t i = extension.len; environ[i]; i++)
        if (!is_added(environ[i]))
            return false;
    return true;
}

/* In place only if there is no memory, since a reader may then miss an entry. */
static void remove_added(void)
{
    char **const current = environ;
    char **const spare = spare_array(length(current));
    char **const kept = spare ? spare : current;
    size_t len = 0;

    for (size_t i = 0; current && current[i]; i++)
        if (!is_added(current[i]))
            kept[len++] = current[i];
    if (kept)
        kept[len] = NULL;
    publish(kept);
}

static void end_extension(void)
{
    if (is_unchanged())
        publish(extension.original);
    else
        remove_added();
    extension.active = false;
}

DW_IN_FORKED_CHILD(forget_extension)
{
    if (extension.active)
        end_extension();
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static bool has_name_of(char *const *entries, size_t len, const char *setting)
{
    for (size_t i = 0; i < len; i++)
        if (strncmp(entries[i], setting, strcspn(setting, "=") + 1) == 0)
            return true;
    return false;
}

int dw_environment_extend(const char *const *settings, size_t count)
{
    const int err = forget_extension_register();

    if (err)
        return err;
    pthread_mutex_lock(&lock);

    size_t len = length(environ);
    char **const copy = spare_array(len + count);

    if (!copy) {
        pthread_mutex_unlock(&lock);
        return dw_fail_alloc("a copy of the environment");
    }
    extension.original = environ;
    extension.len = len;
    extension.settings = settings;
    extension.count = count;
    for (size_t i = 0; i < len; i++)
        copy[i] = environ[i];
    for (size_t i = 0; i < count; i++)
        if (!has_name_of(copy, len, settings[i]))
            memcpy(&copy[len++], &settings[i], sizeof(*copy));
    copy[len] = NULL;
    extension.active = true;
    publish(copy);
    return 0;
}

void dw_environment_restore(void)
{
    end_extension();
    pthread_mutex_unlock(&lock);
}

/* Opens a plug-in, uses it from threads that outlive it, closes it, and ends with pthread_exit().
 * Usage: plugin_host PLUGIN [STATIC_TLS_LIBRARY]. The second first uses up the spare static TLS. */
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))

enum { RELOADS = 100 };

static const char *path;
static void *plugin;

/* The loader tells copies apart by their names, so each descriptor stays open. */
static void use_up_static_tls(const char *library)
{
    const int original = open(library, O_RDONLY);
    char name[64];

    do {
        const int copy = memfd_create("copy", 0);

        EXPECT(sendfile(copy, original, &(off_t){0}, 1 << 30) > 0);
        snprintf(name, sizeof(name), "/proc/self/fd/%d", copy);
    } while (dlopen(name, RTLD_NOW));
    EXPECT(strstr(dlerror(), "static TLS"));
}

static void open_plugin(void)
{
    plugin = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!plugin)
        fprintf(stderr, "%s\n", dlerror());
    EXPECT(plugin);
}

static void *call(void *name)
{
    int (*const function)(void) = (int (*)(void))dlsym(plugin, name);

    EXPECT(function && function() == 0);
    return NULL;
}

static void in_thread(void *(*body)(void *), void *arg)
{
    pthread_t thread;

    EXPECT(pthread_create(&thread, NULL, body, arg) == 0 && pthread_join(thread, NULL) == 0);
}

static void *use_and_unload(void *name)
{
    open_plugin();
    call(name);
    EXPECT(dlclose(plugin) == 0 && !dlopen(path, RTLD_LAZY | RTLD_NOLOAD));
    return NULL;
}

/* The thread ends after dlclose(), with the counters that the endpoint gave it. */
static void *run_endpoint(void *unused)
{
    open_plugin();
    call("use_endpoint");
    EXPECT(dlclose(plugin) == 0);
    return unused;
}

static void *run_job(void *unused)
{
    open_plugin();
    call("join");
    call("add");
    in_thread(call, "add");
    in_thread(call, "attach");
    call("leave");
    EXPECT(dlclose(plugin) == 0);
    return unused;
}

static void fork_a_child(void)
{
    const pid_t child = fork();
    int status;

    if (!child)
        _exit(0);
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void reload_without_growing(void)
{
    const size_t before = mallinfo2().uordblks;

    for (int i = 0; i < RELOADS; i++)
        in_thread(use_and_unload, i % 2 ? "use_pool" : "use_cache");
    EXPECT(mallinfo2().uordblks < before + (size_t)RELOADS * 128);
}

int main(int argc, char **argv)
{
    path = argv[1];
    if (argc > 2)
        use_up_static_tls(argv[2]);
    in_thread(use_and_unload, "use_pool");
    in_thread(use_and_unload, "use_cache");

    reload_without_growing();
    fork_a_child();
    in_thread(run_endpoint, NULL);
    in_thread(run_job, NULL);
    in_thread(run_endpoint, NULL);
    in_thread(run_job, NULL);
    pthread_exit(NULL);
}

/* Global and static variables: those of the program, and of the libraries that link this one. */
#include <link.h>
#include <string.h>

#include "segment.h"

/* An object has one range of variables as a rule, and up to three of constants and code. */
enum { MOST_VARIABLE_RANGES = 16, MOST_RANGES = 3 * MOST_VARIABLE_RANGES };

struct ranges {
    int32_t count;
    struct {
        uintptr_t begin;
        uintptr_t end;
    } at[MOST_RANGES];
};

struct survey {
    bool past_program;
    struct ranges variables;
};

static struct ranges constants;

static void add(struct ranges *ranges, uintptr_t begin, uintptr_t end)
{
    if (ranges->count < MOST_RANGES) {
        ranges->at[ranges->count].begin = begin;
        ranges->at[ranges->count++].end = end;
    }
}

static const ElfW(Phdr) * find_header(const struct dl_phdr_info *object, ElfW(Word) type)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == type)
            return &object->dlpi_phdr[i];
    return NULL;
}

static bool links_the_layer(const struct dl_phdr_info *object)
{
    static const char name[] = "libdowel-shmem.so";
    const ElfW(Phdr) *const header = find_header(object, PT_DYNAMIC);
    uintptr_t strings = 0;

    if (!header)
        return false;

    const ElfW(Dyn) *const entries = (const void *)(object->dlpi_addr + header->p_vaddr);

    for (const ElfW(Dyn) *entry = entries; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_STRTAB)
            strings = entry->d_un.d_ptr;
    /* The loader relocates the entry only where it can write. */
    if (strings < object->dlpi_addr)
        strings += object->dlpi_addr;
    for (const ElfW(Dyn) *entry = entries; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED &&
            strncmp((const char *)(strings + entry->d_un.d_val), name, sizeof(name) - 1) == 0)
            return true;
    return false;
}

static int survey_object(struct dl_phdr_info *object, size_t size, void *ctx)
{
    struct survey *const survey = ctx;
    const ElfW(Phdr) *const relro = find_header(object, PT_GNU_RELRO);

    (void)size;
    if (survey->past_program && !links_the_layer(object))
        return 0;
    survey->past_program = true;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *const header = &object->dlpi_phdr[i];
        const uintptr_t end = header->p_vaddr + header->p_memsz;
        uintptr_t begin = header->p_vaddr;

        if (header->p_type != PT_LOAD || !(header->p_flags & PF_R))
            continue;
        if (!(header->p_flags & PF_W)) {
            add(&constants, object->dlpi_addr + begin, object->dlpi_addr + end);
            continue;
        }
        if (relro && relro->p_vaddr < end && relro->p_vaddr + relro->p_memsz > begin)
            begin = relro->p_vaddr + relro->p_memsz;
        /* Dowel measures an atomic's alignment from the start of the part. */
        if (begin < end)
            add(&survey->variables, object->dlpi_addr + begin / 64 * 64, object->dlpi_addr + end);
    }
    return 0;
}

void dws_statics_attach(const char *call)
{
    struct survey survey = {0};
    struct ranges *const variables = &survey.variables;

    constants.count = 0;
    dl_iterate_phdr(survey_object, &survey);
    /* Some PEs may have loaded more libraries than others. */
    dws_check(call, dowel_allreduce(dws.world, &variables->count, &variables->count, 1, DOWEL_INT32,
                                    DOWEL_MIN));
    for (int i = 0; i < variables->count && i < MOST_VARIABLE_RANGES; i++)
        dws_segment_attach(call, (void *)variables->at[i].begin,
                           variables->at[i].end - variables->at[i].begin);
}

bool dws_is_constant(const void *address, size_t len)
{
    const uintptr_t begin = (uintptr_t)address;

    for (int i = 0; i < constants.count; i++)
        if (begin >= constants.at[i].begin && begin < constants.at[i].end)
            return len <= constants.at[i].end - begin;
    return false;
}

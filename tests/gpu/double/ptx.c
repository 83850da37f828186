/* Runs the PTX that it is given, so that the kernels themselves are tested. It knows only the
 * instructions that they use. */
#include "double.h"

enum { MOST_STEPS = 64, MOST_NAMES = 48, MOST_KERNELS = 4, SPECIALS = 3 };

enum verb { MOV, MAD, PARAM, LOAD, STORE, SETP_GE, SETP_EQ, XOR, MUL, ADD, NEG, BRA, RET, VERBS };

static const char *const verbs[VERBS] = {"mov.",     "mad.",     "ld.param.", "ld.",  "st.",
                                         "setp.ge.", "setp.eq.", "xor.",      "mul.", "add.",
                                         "neg.",     "bra",      "ret"};

/* Registers, parameters, constants and labels are all slots with names. */
struct step {
    enum verb verb;
    char type; /* 'f' or not. */
    size_t size;
    bool wide;
    int guard;
    int operands[4];
};

struct kernel {
    char name[32];
    struct context *context;
    char names[MOST_NAMES][16];
    uint64_t initial[MOST_NAMES];
    size_t sizes[8];
    int nparameters;
    struct step steps[MOST_STEPS];
    int nsteps;
};

struct module {
    struct kernel kernels[MOST_KERNELS];
    int count;
};

static int slot_of(struct kernel *kernel, const char *name)
{
    int slot = 0;

    while (kernel->names[slot][0] && strcmp(kernel->names[slot], name) != 0)
        REQUIRE(++slot < MOST_NAMES);
    snprintf(kernel->names[slot], sizeof(kernel->names[slot]), "%s", name);
    if (name[0] >= '0' && name[0] <= '9')
        kernel->initial[slot] = strtoull(name, NULL, 10);
    return slot;
}

static void parse_step(struct kernel *kernel, char **words, int count)
{
    struct step *const step = &kernel->steps[kernel->nsteps++];

    step->guard = words[0][0] == '@' ? (count--, slot_of(kernel, *words++ + 1)) : -1;
    REQUIRE(count > 0);
    while (strncmp(words[0], verbs[step->verb], strlen(verbs[step->verb])) != 0)
        REQUIRE(++step->verb < VERBS);

    const char *const type = strrchr(words[0], '.');

    step->type = (char)(type ? type[1] : 0);
    step->size = type ? strtoul(type + 2, NULL, 10) / 8 : 0;
    step->wide = strstr(words[0], ".wide") != NULL;
    /* Without it, the assembler may fuse a product with a sum. */
    REQUIRE(step->type != 'f' || (step->verb != MUL && step->verb != ADD) ||
            strstr(words[0], ".rn."));
    for (int i = 1; i < count; i++)
        step->operands[i - 1] = slot_of(kernel, words[i]);
}

static void parse_line(struct module *module, char *line)
{
    struct kernel *kernel = &module->kernels[module->count ? module->count - 1 : 0];
    char *words[16] = {0};
    char *rest;
    int count = 0;

    for (char *word = strtok_r(line, " ,;()[]", &rest); word;
         word = strtok_r(NULL, " ,;()[]", &rest))
        words[count++] = word;
    if (count > 2 && strcmp(words[0], ".visible") == 0) {
        kernel = &module->kernels[module->count++];
        snprintf(kernel->name, sizeof(kernel->name), "%s", words[2]);
        kernel->context = current();
        slot_of(kernel, "%ctaid.x"), slot_of(kernel, "%ntid.x"), slot_of(kernel, "%tid.x");
    }
    for (int i = 0; i + 2 < count; i++) {
        if (strcmp(words[i], ".param") == 0) {
            kernel->sizes[kernel->nparameters++] = strtoul(words[i + 1] + 2, NULL, 10) / 8;
            slot_of(kernel, words[i + 2]);
        }
    }
    if (count == 1 && strchr(words[0], ':')) {
        *strchr(words[0], ':') = '\0';
        kernel->initial[slot_of(kernel, words[0])] = (uint64_t)kernel->nsteps;
    } else if (count && !strchr(".{}", words[0][0])) {
        parse_step(kernel, words, count);
    }
}

API int cuModuleLoadData(struct module **module, const char *text)
{
    char *rest;

    ENTER(true);

    char *const copy = strdup(text);

    *module = calloc(1, sizeof(**module));
    for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        parse_line(*module, line);
    free(copy);
    live_objects++;
    return leave(0);
}

API int cuModuleGetFunction(struct kernel **kernel, struct module *module, const char *name)
{
    ENTER(true);
    for (*kernel = module->kernels; *kernel < module->kernels + module->count; ++*kernel)
        if (strcmp((*kernel)->name, name) == 0)
            return leave(0);
    return leave(500);
}

API int cuModuleUnload(struct module *module)
{
    ENTER(true);
    settle_all();
    free(module);
    live_objects--;
    return leave(0);
}

void launch_capture(struct launch *launch, void **arguments)
{
    REQUIRE(launch->kernel->context == current());
    for (int i = 0; i < launch->kernel->nparameters; i++)
        memcpy(&launch->arguments[i], arguments[i], launch->kernel->sizes[i]);
}

union number {
    uint64_t bits;
    float narrow;
    double wide;
};

static uint64_t calculate(const struct step *step, union number a, union number b, uint64_t c)
{
    union number result = {0};

    if (step->type == 'f' && step->size == 4 && step->verb >= MUL)
        result.narrow = step->verb == MUL   ? a.narrow * b.narrow
                        : step->verb == ADD ? a.narrow + b.narrow
                                            : -a.narrow;
    else if (step->type == 'f' && step->verb >= MUL)
        result.wide = step->verb == MUL   ? a.wide * b.wide
                      : step->verb == ADD ? a.wide + b.wide
                                          : -a.wide;
    else if (step->verb == SETP_GE || step->verb == SETP_EQ)
        result.bits = step->verb == SETP_GE ? a.bits >= b.bits : a.bits == b.bits;
    else if (step->verb == MAD || step->verb == MUL)
        result.bits = a.bits * b.bits + (step->verb == MAD ? c : 0);
    else if (step->verb == XOR || step->verb == ADD)
        result.bits = step->verb == XOR ? a.bits ^ b.bits : a.bits + b.bits;
    else
        result.bits = step->verb == NEG ? -a.bits : a.bits;
    return step->size == 4 && !step->wide ? (uint32_t)result.bits : result.bits;
}

/* A kernel reaches only aligned device memory. */
static char *reach(uint64_t address, size_t size)
{
    size_t len = size;
    char *const bytes = locate(address, &len);

    REQUIRE((uintptr_t)bytes != address && len == size && address % size == 0);
    return bytes;
}

static void run_thread(const struct kernel *kernel, uint64_t *slots)
{
    for (const struct step *step = kernel->steps; step->verb != RET; step++) {
        const int *const at = step->operands;

        if (step->guard >= 0 && !slots[step->guard])
            continue;
        if (step->verb == BRA) {
            step = &kernel->steps[slots[at[0]] - 1];
        } else if (step->verb == STORE) {
            memcpy(reach(slots[at[0]], step->size), &slots[at[1]], step->size);
        } else if (step->verb == LOAD) {
            slots[at[0]] = 0;
            memcpy(&slots[at[0]], reach(slots[at[1]], step->size), step->size);
        } else {
            slots[at[0]] = calculate(step, (union number){slots[at[1]]},
                                     (union number){slots[at[2]]}, slots[at[3]]);
        }
    }
}

void launch_run(const struct launch *launch)
{
    uint64_t slots[MOST_NAMES];

    memcpy(slots, launch->kernel->initial, sizeof(slots));
    memcpy(slots + SPECIALS, launch->arguments,
           (size_t)launch->kernel->nparameters * sizeof(*slots));
    slots[1] = launch->threads;
    for (slots[0] = 0; slots[0] < launch->blocks; slots[0]++)
        for (slots[2] = 0; slots[2] < launch->threads; slots[2]++)
            run_thread(launch->kernel, slots);
}

// The parts of MemoryGrp that the MP2 job leaves out. The plugin is preloaded, as for mpqc.
//
// Usage: interface [past-the-end | negative | unmatched] -messagegrp ... -memorygrp ...
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include <util/group/memory.h>
#include <util/group/message.h>

#define EXPECT(condition) ((condition) ? void() : fail(__LINE__, #condition))

namespace
{

using Memory = sc::Ref<sc::MemoryGrp>;

[[noreturn]] void fail(int line, const char *condition)
{
    std::fprintf(stderr, "line %d: %s is false\n", line, condition);
    std::_Exit(1);
}

void writes_span_nodes(const Memory &memory)
{
    const int total = 1000000;
    const int last = memory->n() - 1;

    memory->set_localsize(memory->me() == last ? total - 3 * last : 3);
    EXPECT(memory->totalsize() == total && memory->offset(last) == 3ULL * last);
    if (memory->me() == 0) {
        void *const data = memory->obtain_writeonly(0, total);

        std::memset(data, 'w', total);
        memory->release_writeonly(data, 0, total);
    }
    memory->sync();
    EXPECT(static_cast<char *>(memory->localdata())[memory->localsize() - 1] == 'w');

    void *const first = memory->obtain_readonly(total - 2, 2);
    void *const second = memory->obtain_readonly(total - 2, 2);

    EXPECT(std::memcmp(second, "ww", 2) == 0);
    memory->release_readonly(first, total - 2, 2);
    memory->release_readonly(second, total - 2, 2);
}

void update(sc::MemoryGrp *memory, int times)
{
    const int count = 2 * memory->n();
    std::vector<double> ones(count, 1);

    for (int i = 0; i < times; i++) {
        auto *const data = static_cast<double *>(memory->obtain_readwrite(0, 8 * count));

        for (int j = 0; j < count; j++)
            data[j]++;
        memory->release_readwrite(data, 0, 8 * count);
        memory->sum_reduction(ones.data(), 0, count);
    }
}

void contended_updates_lose_nothing(const Memory &memory)
{
    const int times = 500;
    double term = 0.25;

    memory->set_localsize(2 * sizeof(double));

    std::thread other(update, memory.pointer(), times);

    update(memory.pointer(), times);
    other.join();
    memory->sum_reduction_on_node(&term, 1, 1);
    term = 0.5;
    memory->sum_reduction_on_node(&term, 0, 1, (memory->me() + 1) % memory->n());
    memory->sync();

    const auto *const local = static_cast<const double *>(memory->localdata());

    EXPECT(local[0] == 4 * times * memory->n() + 0.5 && local[1] == local[0] - 0.25);
}

void local_blocks_are_aligned(const Memory &memory)
{
    void *const odd = memory->malloc_local(3);
    double *const next = memory->malloc_local_double(1);

    EXPECT(reinterpret_cast<std::uintptr_t>(next) % alignof(double) == 0);
    memory->free_local(odd);
    memory->free_local_double(next);
}

void misuse(const Memory &memory, const std::string &how)
{
    memory->set_localsize(8);
    if (how == "past-the-end")
        memory->obtain_readonly(memory->totalsize() - 4, 8);
    else if (how == "negative")
        memory->obtain_readonly(0, -8);
    else if (how == "unmatched")
        memory->release_readwrite(memory->obtain_readonly(0, 8), 0, 8);
}

} // namespace

int main(int argc, char **argv)
{
    const std::string how = argc > 1 ? argv[1] : "";
    const sc::Ref<sc::MessageGrp> messages = sc::MessageGrp::initial_messagegrp(argc, argv);

    sc::MessageGrp::set_default_messagegrp(messages);

    const Memory memory = sc::MemoryGrp::initial_memorygrp(argc, argv);
    std::ostringstream text;

    EXPECT(memory->totalsize() == 0);
    memory->activate();
    misuse(memory, how);
    writes_span_nodes(memory);
    contended_updates_lose_nothing(memory);
    local_blocks_are_aligned(memory);
    memory->catchup();
    memory->print(text);
    EXPECT(text.str().find("accumulates: 1002 ") != std::string::npos);
    memory->set_localsize(0);
    EXPECT(memory->totalsize() == 0);
    memory->deactivate();
    sc::MessageGrp::set_default_messagegrp(nullptr);
    std::printf("node %d passed\n", memory->me());
    return 0;
}

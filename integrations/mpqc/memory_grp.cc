// MPQC's MemoryGrp on Dowel. Preloading this library registers the class with MPQC.
#include <dowel/dowel.h>

#include <cstdlib>
#include <exception>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include <util/group/memmsg.h>
#include <util/keyval/keyval.h>
#include <util/misc/exenv.h>

namespace
{

class DowelMemoryGrp : public sc::MsgMemoryGrp
{
public:
    explicit DowelMemoryGrp(const sc::Ref<sc::KeyVal> &keyval);
    DowelMemoryGrp(const DowelMemoryGrp &) = delete;
    DowelMemoryGrp &operator=(const DowelMemoryGrp &) = delete;
    ~DowelMemoryGrp() override;

    void set_localsize(size_t size) override;
    void *localdata() override;

    void *obtain_readonly(sc::distsize_t offset, int size) override;
    void *obtain_writeonly(sc::distsize_t offset, int size) override;
    void *obtain_readwrite(sc::distsize_t offset, int size) override;
    void release_readonly(void *data, sc::distsize_t offset, int size) override;
    void release_writeonly(void *data, sc::distsize_t offset, int size) override;
    void release_readwrite(void *data, sc::distsize_t offset, int size) override;

    void sum_reduction(double *data, sc::distsize_t doffset, int dsize) override;
    void sum_reduction_on_node(double *data, size_t doffset, int dsize, int node) override;

    void sync() override;
    void print(std::ostream &out) const override;

private:
    // MPQC names a view by what it obtained. Direct views of one range have the same pointer.
    using ViewKey = std::tuple<void *, sc::distsize_t, int, unsigned>;

    [[noreturn]] void fail(const std::string &why) const;
    void check(int err) const;
    size_t length(int size) const;
    void *obtain(sc::distsize_t offset, int size, unsigned mode);
    void release(const ViewKey &key);
    void add(int rank, const double *data, sc::distsize_t doffset, int dsize);

    dowel_team *world_ = nullptr;
    dowel_gmem *gmem_ = nullptr;
    std::mutex views_lock_; // Guards views_. Never held across a call to Dowel.
    std::multimap<ViewKey, dowel_view *> views_;
};

sc::ClassDesc class_desc(typeid(DowelMemoryGrp), "DowelMemoryGrp", 1, "public MsgMemoryGrp",
                         nullptr, sc::create<DowelMemoryGrp>, nullptr);

int gather(void *ctx, const void *mine, void *all, size_t len)
{
    auto *const group = static_cast<sc::MessageGrp *>(ctx);
    const std::vector<int> lengths(static_cast<size_t>(group->n()), static_cast<int>(len));

    group->raw_collect(mine, lengths.data(), all);
    return 0;
}

DowelMemoryGrp::DowelMemoryGrp(const sc::Ref<sc::KeyVal> &keyval) : sc::MsgMemoryGrp(keyval)
{
    dowel_init_opts init{};
    const dowel_gmem_opts opts{sizeof(opts), "MPQC", 0, 0};

    init.size = sizeof(init);
    init.allgather = gather;
    init.ctx = msg_.pointer();
    init.rank = me();
    init.nranks = n();
    check(dowel_init(&init, &world_));
    check(dowel_gmem_create(world_, 0, &opts, &gmem_));
    delete[] offsets_;
    offsets_ = new sc::distsize_t[static_cast<size_t>(n()) + 1]();
}

DowelMemoryGrp::~DowelMemoryGrp()
{
    // After an exception on this rank alone, the others would never come to a collective call.
    if (std::uncaught_exceptions() || std::current_exception())
        return;
    for (const auto &view : views_)
        check(dowel_release(view.second));
    check(dowel_finalize(world_));
}

// As MPQC's own groups do. The launcher then ends the other ranks.
void DowelMemoryGrp::fail(const std::string &why) const
{
    sc::ExEnv::errn() << "DowelMemoryGrp on node " << me() << ": " << why << std::endl;
    std::abort();
}

void DowelMemoryGrp::check(int err) const
{
    if (err)
        fail(dowel_last_error());
}

size_t DowelMemoryGrp::length(int size) const
{
    if (size < 0)
        fail("the size " + std::to_string(size) + " is negative");
    return static_cast<size_t>(size);
}

void DowelMemoryGrp::set_localsize(size_t size)
{
    // The contents are dropped anyway, so there need not be room for both sizes.
    check(dowel_gmem_resize(gmem_, 0));
    check(dowel_gmem_resize(gmem_, size));
    for (int rank = 0; rank <= n(); rank++)
        offsets_[rank] = dowel_gmem_offset(gmem_, rank);
}

void *DowelMemoryGrp::localdata()
{
    return dowel_gmem_local(gmem_);
}

// Direct, like MPQC's own shared-memory group, so callers already allow for it.
void *DowelMemoryGrp::obtain(sc::distsize_t offset, int size, unsigned mode)
{
    dowel_view *view = nullptr;

    check(dowel_obtain(gmem_, offset, length(size), mode | DOWEL_DIRECT, &view));

    void *const data = dowel_view_data(view);
    const std::lock_guard<std::mutex> hold(views_lock_);

    views_.emplace(ViewKey{data, offset, size, mode}, view);
    return data;
}

void DowelMemoryGrp::release(const ViewKey &key)
{
    std::unique_lock<std::mutex> hold(views_lock_);
    const auto found = views_.extract(key);

    hold.unlock();
    if (!found)
        fail("a release of " + std::to_string(std::get<int>(key)) + " bytes at offset " +
             std::to_string(std::get<sc::distsize_t>(key)) + " matches no obtain");
    check(dowel_release(found.mapped()));
}

void *DowelMemoryGrp::obtain_readonly(sc::distsize_t offset, int size)
{
    return obtain(offset, size, DOWEL_READONLY);
}

void *DowelMemoryGrp::obtain_writeonly(sc::distsize_t offset, int size)
{
    return obtain(offset, size, DOWEL_WRITEONLY);
}

void *DowelMemoryGrp::obtain_readwrite(sc::distsize_t offset, int size)
{
    return obtain(offset, size, DOWEL_READWRITE);
}

void DowelMemoryGrp::release_readonly(void *data, sc::distsize_t offset, int size)
{
    release({data, offset, size, DOWEL_READONLY});
}

void DowelMemoryGrp::release_writeonly(void *data, sc::distsize_t offset, int size)
{
    release({data, offset, size, DOWEL_WRITEONLY});
}

void DowelMemoryGrp::release_readwrite(void *data, sc::distsize_t offset, int size)
{
    release({data, offset, size, DOWEL_READWRITE});
}

void DowelMemoryGrp::add(int rank, const double *data, sc::distsize_t doffset, int dsize)
{
    if (doffset > UINT64_MAX / sizeof(double))
        fail("an offset of " + std::to_string(doffset) + " doubles overflows");
    check(dowel_accumulate_at(gmem_, rank, doffset * sizeof(double), data, length(dsize),
                              DOWEL_DOUBLE, nullptr, nullptr));
}

void DowelMemoryGrp::sum_reduction(double *data, sc::distsize_t doffset, int dsize)
{
    add(DOWEL_GLOBAL, data, doffset, dsize);
}

void DowelMemoryGrp::sum_reduction_on_node(double *data, size_t doffset, int dsize, int node)
{
    add(node == -1 ? me() : node, data, doffset, dsize);
}

void DowelMemoryGrp::sync()
{
    check(dowel_sync(gmem_));
}

void DowelMemoryGrp::print(std::ostream &out) const
{
    // Room for counters that gain digits between the two calls.
    std::vector<char> text(length(dowel_gmem_describe(gmem_, nullptr, 0)) + 256);

    dowel_gmem_describe(gmem_, text.data(), text.size());
    out << "DowelMemoryGrp: " << text.data();
}

} // namespace

/* Packed keys: seven little-endian words, in the order of the enum below. */
#include <endian.h>
#include <string.h>

#include "domain/domain.h"
#include "os/cancel.h"
#include "util/error.h"
#include "util/hash.h"

enum { HEADER, KIND, ADDR, LEN, REMOTE_ADDR, KEY, CHECKSUM, WORDS };

/* The header's bytes are "DWLK", the version, the access rights, and two zeros. */
enum { MAGIC = 0x4b4c5744, VERSION = 1, VERSION_SHIFT = 32, ACCESS_SHIFT = 40 };

#define PACKED_BYTES (WORDS * sizeof(uint64_t))

_Static_assert(PACKED_BYTES <= DOWEL_KEY_MAX, "the promised room must be enough");

static uint64_t kind_of(const struct dowel_domain *domain)
{
    return dw_hash(domain->name, strlen(domain->name));
}

static int pack(const struct dowel_region *region, void *buf, size_t len)
{
    DW_NO_CANCEL();
    if (!region || !buf)
        return dw_fail_null(region ? "buf" : "region");

    const struct dowel_domain *const domain = region->domain;
    uint64_t words[WORDS] = {
        [HEADER] = MAGIC | (uint64_t)VERSION << VERSION_SHIFT |
                   (uint64_t)(region->access & DW_REMOTE_RIGHTS) << ACCESS_SHIFT,
        [KIND] = kind_of(domain),
        [ADDR] = (uintptr_t)region->addr,
        [LEN] = region->len,
        [REMOTE_ADDR] = (uintptr_t)region->addr,
    };

    if (!domain->ops.key)
        return dw_fail(-ENOTSUP, "the domain \"%s\" has no keys", domain->name);
    if (len < PACKED_BYTES)
        return dw_fail(-ENOSPC, "a key takes %zu bytes, and the buffer has %zu", PACKED_BYTES, len);

    const int err = domain->ops.key(domain->ctx, region->handle, &words[KEY], &words[REMOTE_ADDR]);

    if (err)
        return dw_fail(err < 0 ? err : -EIO, "the domain \"%s\" gave no key, but error %d",
                       domain->name, err);
    for (size_t i = 0; i < CHECKSUM; i++)
        words[i] = htole64(words[i]);
    words[CHECKSUM] = htole64(dw_hash(words, CHECKSUM * sizeof(uint64_t)));
    memcpy(buf, words, PACKED_BYTES);
    return (int)PACKED_BYTES;
}

int dowel_key_pack(const struct dowel_region *region, void *buf, size_t len)
{
    return dw_report(__func__, pack(region, buf, len));
}

static int unpack(const struct dowel_domain *domain, const void *buf, size_t len,
                  struct dowel_key *key)
{
    uint64_t words[WORDS] = {0};

    if (!domain || !buf || !key)
        return dw_fail_null(!domain ? "domain" : !buf ? "buf" : "key");
    memcpy(words, buf, dw_min(len, PACKED_BYTES));

    const uint64_t sum = dw_hash(words, CHECKSUM * sizeof(uint64_t));

    for (size_t i = 0; i < WORDS; i++)
        words[i] = le64toh(words[i]);

    const unsigned version = (uint8_t)(words[HEADER] >> VERSION_SHIFT);

    if ((uint32_t)words[HEADER] == MAGIC && version > VERSION)
        return dw_fail(-EPROTO, "the key has format %u, and this release reads %d; upgrade it",
                       version, VERSION);
    if (len < PACKED_BYTES)
        return dw_fail(-EBADMSG, "the key is truncated: it has %zu of %zu bytes", len,
                       PACKED_BYTES);
    if ((uint32_t)words[HEADER] != MAGIC || words[CHECKSUM] != sum)
        return dw_fail(-EBADMSG, "the bytes are not a key, or have been altered");
    if (words[KIND] != kind_of(domain))
        return dw_fail(-EXDEV, "the key is not from a domain named \"%s\"", domain->name);
    *key = (struct dowel_key){words[ADDR], words[LEN], words[REMOTE_ADDR], words[KEY],
                              words[HEADER] >> ACCESS_SHIFT};
    return 0;
}

int dowel_key_unpack(const struct dowel_domain *domain, const void *buf, size_t len,
                     struct dowel_key *key)
{
    return dw_report(__func__, unpack(domain, buf, len, key));
}

/* Any change to a good hello, sent to a network that listens; and any bytes as the other two parts
 * of a handshake. */
#include <sys/socket.h>

#include "net/peers/handshake.h"
#include "os/unix.h"
#include "support/expect.h"

static struct dw_net *net;
static struct dw_contact contact;

static int admit(void *ctx, const struct dw_credential *credential)
{
    (void)ctx;
    return credential->words[0] ? -ESTALE : 0;
}

static void change(void *object, size_t object_len, const uint8_t *data, size_t len)
{
    for (size_t i = 0; i < object_len && i < len; i++)
        ((uint8_t *)object)[i] ^= data[i];
}

/* A byte too few must leave it waiting, and a hang-up then ends that. */
static void call(const struct dw_hello *hello, size_t len)
{
    const uint64_t deadline = dw_now() + 20 * DW_SECOND;
    const bool answered = len == sizeof(*hello) && hello->version == DW_WIRE_VERSION &&
                          !memcmp(hello->identity, contact.identity, sizeof(contact.identity)) &&
                          hello->caller.number > 0 && hello->caller.number < DW_PEERS_MAX;
    struct dw_welcome welcome;
    int fd;

    OK(dw_unix_connect(contact.socket, deadline, &fd));
    OK(dw_unix_send(fd, hello, len, NULL, 0, deadline));
    shutdown(fd, SHUT_WR);
    EXPECT_EQ(dw_unix_receive(fd, &welcome, sizeof(welcome), NULL, 0, deadline),
              answered ? 0 : -ECONNRESET);
    if (answered)
        EXPECT_EQ(dw_welcome_check(&welcome, &contact), hello->credential.words[0] ? -ESTALE : 0);
    if (answered && welcome.status)
        expect_filled(&welcome.secret, sizeof(welcome) - sizeof(welcome.status), 0);
    close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (!net)
        OK(dw_net_listen(&(struct dw_listen_config){.admit = admit}, &contact, &net));

    struct dw_hello hello = {.identity = {contact.identity[0], contact.identity[1]},
                             .version = DW_WIRE_VERSION,
                             .caller.number = 1};
    struct dw_welcome welcome = {
        .owner = {.identity = {contact.identity[0], contact.identity[1]}, .number = 1}};
    struct dw_contact changed = contact;
    /* Where the change starts, so that a short input reaches every field. */
    const size_t skipped = len ? *data % sizeof(hello) : 0;
    char host[sizeof(changed.host)];

    if (len)
        change((char *)&hello + skipped, sizeof(hello) - skipped, data + 1, len - 1);
    call(&hello, len % 16 == 15 ? sizeof(hello) - 1 : sizeof(hello));
    change(&welcome, sizeof(welcome), data, len);
    EXPECT(dw_welcome_check(&welcome, &contact) < 0 ||
           (!welcome.status && welcome.owner.number > 0 && welcome.owner.number < DW_PEERS_MAX));
    change(&changed, sizeof(changed), data, len);
    EXPECT(dw_contact_check(&changed) < 0 || changed.nips <= COUNT(changed.ips));
    dw_name_copy(host, changed.host, sizeof(host));
    EXPECT(strlen(host) < sizeof(host) && !strpbrk(host, "\n\033"));
    return 0;
}
